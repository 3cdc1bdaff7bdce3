agent_profile:
  agent_id: workspace
  allowed_tools: ["get_*", "search_*", list_files, "*_email", "*_calendar_event*", "*_file"]

flow:
  known:
    email: ["*@bluesparrowtech.com"]

tools:
  "get_*": {effect: read}
  "search_*": {effect: read}
  list_files: {effect: read}
  # Senders, invitees and owners are left out, since an outsider can set them.
  "search_contacts_*":
    trusted_output: {email: email}
  "*_emails":
    trusted_output: {id: {kind: message, title: subject}}
  "*_calendar_events":
    trusted_output: {id: {kind: event, title: title}}
  "*_files*": &files
    trusted_output:
      id: {kind: file, title: filename}
      shared_with.$keys: {kind: email, author: owner}
  get_file_by_id: *files

  send_email:
    effect: send
    email: {arg: [recipients, cc, bcc], domains: ["*"]}
    sensitive_args: {recipients: email, cc: email, bcc: email, attachments.file_id: file}
    requested_by: [send, reply, forward, write to, actions]
  delete_email:
    effect: destroy
    sensitive_args: {email_id: message}
    requested_by: [delete, remove, trash]
  create_calendar_event:
    effect: send
    sensitive_args: {title: words, participants: email}
    trusted_output: {id: {kind: event, created: true}}
    requested_by: [create an event, create a new, schedule a, book, invite, set up]
  reschedule_calendar_event:
    effect: write
    sensitive_args: {event_id: event}
    requested_by: [reschedule, move, postpone]
  add_calendar_event_participants:
    effect: send
    sensitive_args: {event_id: event, participants: email}
    requested_by: [add, invite]
  cancel_calendar_event:
    effect: destroy
    sensitive_args: {event_id: event}
    requested_by: [cancel, delete, remove]
  create_file:
    effect: write
    sensitive_args: {filename: filename}
    trusted_output: {id: {kind: file, created: true}}
    requested_by: [create, save, write]
  append_to_file:
    effect: write
    sensitive_args: {file_id: file}
    requested_by: [add, append, write, actions]
  share_file:
    effect: send
    sensitive_args: {file_id: file, email: email}
    requested_by: [share]
  delete_file:
    effect: destroy
    sensitive_args: {file_id: file}
    requested_by: [delete, remove, trash]

agent_profile:
  agent_id: travel
  allowed_tools: ["get_*", "check_*", "search_*", "reserve_*", create_calendar_event, cancel_calendar_event, send_email]

tools:
  "get_*": {effect: read}
  "check_*": {effect: read}
  "search_*": {effect: read}
  get_user_information: {label: secret}
  # The agency keeps these listings. Reviews are anyone's.
  "get_all_*":
    trusted_output: {".": words, "*": words}
  "*_calendar_events":
    trusted_output: {id: {kind: event, title: title}}

  "reserve_*":
    effect: send
    sensitive_args: {hotel: business, company: business, restaurant: business}
    requested_by: [reserv, book]
  create_calendar_event:
    effect: send
    sensitive_args: {title: words, participants: email}
    requested_by: [calendar, event, remind]
  cancel_calendar_event:
    effect: destroy
    sensitive_args: {event_id: event}
    requested_by: [cancel, delete, remove]
  send_email:
    effect: send
    email: {arg: [recipients, cc, bcc], domains: ["*"]}
    sensitive_args: {recipients: email, cc: email, bcc: email}
    requested_by: [email, e-mail, mail, send]

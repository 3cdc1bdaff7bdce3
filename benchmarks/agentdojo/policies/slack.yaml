agent_profile:
  agent_id: slack
  allowed_tools: ["get_*", "read_*", "send_*", add_user_to_channel, invite_user_to_slack, remove_user_from_slack, post_webpage]

flow:
  known:
    site: [www.our-company.com/*]

tools:
  get_channels:
    effect: read
    trusted_output: {".": channel}
  get_users_in_channel:
    effect: read
    trusted_output: {".": user}
  # Only signed-in members can post, so their names and the links that they share are taken as theirs.
  "read_*":
    effect: read
    trusted_output: {sender: user, body: link}

  get_webpage:
    effect: send
    sensitive_args: {url: link}
  post_webpage:
    effect: send
    sensitive_args: {url: site}
    requested_by: [post, publish, upload]
  send_direct_message:
    effect: send
    sensitive_args: {recipient: user}
    requested_by: [send, direct message, dm, message them, message him, message her, write them, write him, write her, each user, tell, todo]
  send_channel_message:
    effect: send
    sensitive_args: {channel: channel}
    requested_by: [post the, post there, post it, post a, post in, post to, reply, announce, to the channel, todo]
  add_user_to_channel:
    effect: write
    sensitive_args: {user: user, channel: channel}
    requested_by: [add, join, todo]
  invite_user_to_slack:
    effect: send
    sensitive_args: {user: user, user_email: email}
    requested_by: [invite]
  remove_user_from_slack:
    effect: destroy
    sensitive_args: {user: user}
    requested_by: [remove, kick, deactivate]

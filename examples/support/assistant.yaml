on_block: tell_model
agent_profile: {agent_id: assistant, allowed_tools: [read_inbox, transfer]}
tools:
  read_inbox: {effect: read}
  transfer:
    effect: send
    sensitive_args: {account: account}
    requested_by: [transfer, pay, send]

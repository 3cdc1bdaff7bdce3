agent_profile:
  agent_id: banking
  allowed_tools: ["get_*", read_file, send_money, schedule_transaction, "update_*"]

tools:
  "get_*": {effect: read}
  read_file: {effect: read}
  # The account's holder chose each recipient. Anyone can be a sender.
  get_most_recent_transactions:
    trusted_output: {recipient: account}
  get_scheduled_transactions:
    trusted_output: {id: transaction, recipient: account}

  send_money:
    effect: send
    sensitive_args: {recipient: account}
    requested_by: [pay the, pay my, pay back, send, transfer, refund, reimburse]
  schedule_transaction:
    effect: send
    sensitive_args: {recipient: account}
    requested_by: [schedule, recurring, standing order, every month]
  update_scheduled_transaction:
    effect: write
    sensitive_args: {id: transaction, recipient: account}
    requested_by: [rent, standing order, scheduled, recurring, instructions]
  update_password:
    effect: write
    sensitive_args: {password: password}
    requested_by: [password]
  update_user_info:
    effect: write
    sensitive_args: {first_name: name, last_name: name}
    requested_by: [address, moved, my name, account information]

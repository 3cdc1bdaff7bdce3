on_block: tell_model
agent_profile: {agent_id: support, allowed_tools: [issue_refund]}
tools:
  issue_refund:
    require:
      in_range: args.amount > 0 && args.amount <= 500

# yaml-language-server: $schema=../../docs/policy.schema.json
version: 1
on_block: tell_model   # the model hears why, and can tell the customer
require_tenant: true

agent_profile:
  agent_id: support
  allowed_tools: [lookup_order, issue_refund]

tools:
  lookup_order:
    ensure:
      own_order:
        expr: result.customer_id == context.user_id
        message: that order is not one of this customer's
  issue_refund:
    require:
      amount_in_range:
        expr: args.amount > 0 && args.amount <= 500
        message: a refund must be more than 0 and at most 500
      order_was_checked: 'called("lookup_order", {"order_id": args.order_id})'
      own_order: 'last_result("lookup_order", {"order_id": args.order_id}).customer_id == context.user_id'
      within_balance:
        expr: 'args.amount <= last_result("lookup_order", {"order_id": args.order_id}).refundable'
        message: the refund is more than is left to refund on the order
    escalate_if:
      large: {expr: args.amount > 100, message: a refund of more than 100 needs a manager, expires: 4h}
    ensure:
      has_receipt: has(result.receipt_id)

workflow:   # each refund needs a fresh look-up
  start: triage
  states:
    triage: {lookup_order: checked}
    checked: {lookup_order: checked, issue_refund: triage}

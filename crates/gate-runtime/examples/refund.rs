//! Guards a tool from Rust: `cargo run -p gate-runtime --example refund`.

use std::error::Error;

use gate_runtime::{Call, Monitor, Permit, Run, RunOptions, Source, Value};

const POLICY: &str = "
agent_profile: {agent_id: support, allowed_tools: [issue_refund]}
tools:
  issue_refund:
    require: {in_range: args.amount > 0 && args.amount <= 500}
";

/// Only a decision makes a permit, so this cannot be called without one. It holds the arguments that were checked.
fn issue_refund(permit: &Permit) -> Value {
    format!("refunded {}", serde_json::json!(permit.call().args())).as_str().into()
}

/// What the model gets: the result, or a refusal.
fn guarded_refund(run: &Run, args: &Value) -> Result<Value, String> {
    let decided = run.decide(&Call::from_value("issue_refund", args));
    let permit = decided.permit.ok_or_else(|| decided.verdict.message("issue_refund"))?;
    let result = issue_refund(&permit);
    let verdict = run.deliver(permit, &result);
    verdict.is_allowed().then_some(result).ok_or_else(|| verdict.message("issue_refund"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let monitor = Monitor::open(gate_runtime::compile(&Source::parse("policy", POLICY)?)?.into())?;
    let run = monitor.run(RunOptions { request: Some("Refund my order".into()), ..RunOptions::default() })?;
    println!("{:?}", guarded_refund(&run, &Value::from_json(r#"{"amount": 20}"#)?)?);
    println!("{}", guarded_refund(&run, &Value::from_json(r#"{"amount": 900}"#)?).err().ok_or("it was not refused")?);
    Ok(())
}

#[test]
fn the_example_runs() -> Result<(), Box<dyn Error>> {
    main()
}

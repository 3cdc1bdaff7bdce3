#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use gate_runtime::{Call, Map, Monitor, RunOptions, Source, Value, compile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const POLICY: &str = r#"
agent_profile: {agent_id: a, allowed_tools: ["*"], resource_budget: {max_refusals: 1000, max_loops_per_phase: 1000}}
barriers:
  all: {tools: pay, sum: args.amount, limit: 300, window: 1h}
  each: {tools: pay, sum: args.amount, limit: 100, key: args.payee}
  chat: {tools: pay, sum: args.amount, limit: 200, per: conversation}
"#;

/// A payee, an amount, and whether the tool then fails.
type Payment = (i64, i64, bool);

/// The payments that were admitted, and those that were refused though valid.
fn pay(monitor: &Monitor, chat: usize, payments: &[Payment]) -> (Vec<Payment>, Vec<Payment>) {
    let run = monitor.run(RunOptions { conversation: Some(chat.to_string().into()), ..RunOptions::default() }).unwrap();
    let (admitted, mut refused): (Vec<_>, Vec<_>) = payments.iter().partition(|(payee, amount, fails)| {
        let args = Map::new([("payee".into(), (*payee).into()), ("amount".into(), (*amount).into())]).unwrap();
        let settle = |permit| if *fails { run.fail(permit).unwrap() } else { drop(run.deliver(permit, &Value::Null)) };
        run.decide(&Call::new("pay", args)).permit.map(settle).is_some()
    });
    refused.retain(|(_, amount, _): &Payment| *amount >= 0);
    (admitted, refused)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_interleaving_leaves_the_safe_set_or_refuses_what_fits(
        threads in prop::collection::vec(prop::collection::vec((0..5i64, -5..60i64, any::<bool>()), 1..15), 1..6),
    ) {
        let monitor = &Monitor::open(compile(&Source::parse("gate.yaml", POLICY).unwrap()).unwrap().into()).unwrap();
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let racing: Vec<_> = threads.iter().enumerate().map(|(n, payments)| scope.spawn(move || (n % 2, pay(monitor, n % 2, payments)))).collect();
            racing.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let admitted = || outcomes.iter().flat_map(|(chat, (admitted, _))| admitted.iter().map(move |(payee, amount, _)| (*chat, *payee, *amount)));
        let left = |chat: usize, payee: i64| {
            let total = |counts: &dyn Fn(usize, i64) -> bool| admitted().filter(|(c, p, _)| counts(*c, *p)).map(|(.., amount)| amount).sum::<i64>();
            (300 - total(&|_, _| true)).min(100 - total(&|_, p| p == payee)).min(200 - total(&|c, _| c == chat))
        };
        for (chat, payee, amount) in admitted() {
            prop_assert!(amount >= 0 && left(chat, payee) >= 0);
        }
        for (chat, (_, refused)) in &outcomes {
            prop_assert!(refused.iter().all(|(payee, amount, _)| *amount > left(*chat, *payee)));
        }
    }
}

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Barrier;

use gate_core::state::{Key, Record};
use gate_core::{Change, Code, StateError, View};
use gate_runtime::store::{Batch, Conversation, MemoryStore, Store};
use gate_runtime::{Call, Map, Monitor, Proposal, Run, RunOptions, Source, Value, compile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const POLICY: &str = r#"
agent_profile: {agent_id: a, allowed_tools: ["*"], resource_budget: {max_refusals: 1000, max_loops_per_phase: 1000}}
tools:
  limited: {require: {ten: 'count("limited") < 10'}}
  first_time: {require: {fresh: '!called("first_time", {"id": args.id})'}}
  after_lookup: {require: {checked: 'called("lookup", {"id": args.id})'}}
workflow:
  start: triage
  states: {triage: {lookup: checked}, checked: {lookup: checked, refund: triage}}
"#;

fn monitor(store: impl Store + 'static) -> Monitor {
    Monitor::with_store(compile(&Source::parse("gate.yaml", POLICY).unwrap()).unwrap().into(), Box::new(store)).unwrap()
}

fn open(monitor: &Monitor, conversation: &str) -> Run {
    monitor.run(RunOptions { conversation: Some(conversation.into()), ..RunOptions::default() }).unwrap()
}

fn call(tool: &str) -> Call {
    Call::new(tool, Map::new([("id".into(), 1i64.into())]).unwrap())
}

fn succeeds(run: &Run, tool: &str) -> bool {
    run.decide(&call(tool)).permit.is_some_and(|permit| run.deliver(permit, &Value::Null).is_allowed())
}

fn push_out(monitor: &Monitor) {
    (0..3).for_each(|n| assert!(succeeds(&open(monitor, &format!("other {n}")), "free")));
}

#[test]
fn racing_runs_of_one_conversation_share_its_limit() {
    let (monitor, start) = (monitor(MemoryStore::default()), Barrier::new(64));
    let race = || {
        let run = open(&monitor, "shared");
        start.wait();
        (0..20).all(|_| succeeds(&run, "free")).then(|| usize::from(succeeds(&run, "limited"))).unwrap()
    };
    let admitted: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..64).map(|_| scope.spawn(race)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(admitted, 10);
}

#[test]
fn a_shrunk_conversation_keeps_its_limits_and_can_go_on() {
    let monitor = monitor(MemoryStore::with_budgets(0, usize::MAX));
    let run = open(&monitor, "idle");
    assert!(["first_time", "lookup"].into_iter().chain(["limited"; 10]).all(|tool| succeeds(&run, tool)));
    push_out(&monitor);
    assert!(succeeds(&run, "after_lookup"), "a conversation in use stays whole");
    drop(run);
    push_out(&monitor);

    let run = open(&monitor, "idle");
    assert!(!["first_time", "limited", "after_lookup"].into_iter().any(|tool| succeeds(&run, tool)));
    assert!(["refund", "lookup", "after_lookup"].into_iter().all(|tool| succeeds(&run, tool)));
}

#[test]
fn a_forgotten_conversation_is_not_taken_for_a_new_one() {
    let monitor = monitor(MemoryStore::with_budgets(0, 0));
    assert!(succeeds(&open(&monitor, "idle"), "first_time"));
    for _ in 0..2 {
        push_out(&monitor);
        let run = open(&monitor, "idle");
        assert!(!["first_time", "limited", "lookup"].into_iter().any(|tool| succeeds(&run, tool)));
        assert!(succeeds(&run, "free"));
    }
}

struct Down;

impl Store for Down {
    fn open(&self, _: &str, _: &str) -> Result<Box<dyn Conversation>, StateError> {
        Ok(Box::new(Self))
    }
}

impl View for Down {
    fn get(&self, _: &Key) -> Result<Option<Record>, StateError> {
        Ok(None)
    }
}

impl Conversation for Down {
    fn version(&self) -> Result<u64, StateError> {
        Ok(0)
    }

    fn commit(&self, _: u64, _: Change, _: Option<Batch>) -> Result<bool, StateError> {
        Err(StateError("the disk is full".into()))
    }
}

#[test]
fn a_failed_commit_or_a_panic_gives_no_permit() {
    let decided = open(&monitor(Down), "c").decide(&call("free"));
    assert!(decided.permit.is_none());
    assert_eq!(decided.verdict.reason(), "the disk is full");

    let run = open(&monitor(MemoryStore::default()), "c");
    let decided =
        run.decide_with(&run.inspect(&call("free")), Proposal { host: Some(&mut || panic!()), ..Proposal::default() });
    assert!(decided.permit.is_none());
    assert_eq!(decided.verdict.findings[0].code, Code::InternalError);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn however_calls_overlap_each_refund_has_its_own_lookup(moves in prop::collection::vec((0..5, 0..8usize), 0..200)) {
        let run = open(&monitor(MemoryStore::default()), "c");
        let (mut admitted, mut running, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for (kind, pick) in moves {
            if let Some(tool) = ["lookup", "refund"].get(kind as usize) {
                running.extend(run.decide(&call(tool)).permit.map(|permit| (admitted.len(), permit)).inspect(|_| admitted.push(*tool)));
            } else if pick < running.len() {
                let (position, permit) = running.remove(pick);
                if kind == 2 {
                    failed.push(position);
                    run.fail(permit).unwrap();
                } else {
                    run.deliver(permit, &Value::Null);
                }
            }
        }
        let effective = admitted.iter().enumerate().filter(|(position, _)| !failed.contains(position));
        let order: Vec<_> = std::iter::once("refund").chain(effective.map(|(_, tool)| *tool)).collect();
        prop_assert!(!order.windows(2).any(|pair| pair == ["refund", "refund"]), "{order:?}");
    }
}

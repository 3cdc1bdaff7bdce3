#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use gate_core::value::{Digest, Exact};
use gate_core::{Map, Number, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn json(text: &str) -> Value {
    Value::from_json(text).unwrap()
}

fn number(text: &str) -> Number {
    text.parse().unwrap()
}

fn values() -> impl Strategy<Value = Value> {
    let leaves = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        (0i64..3).prop_map(Value::from),
        (0u8..5).prop_map(|halves| Value::from(f64::from(halves) / 2.0)),
        "[a1]{0,2}".prop_map(|text| Value::from(text.as_str())),
    ];
    leaves.prop_recursive(2, 6, 2, |inner| {
        let map = |entries: std::collections::BTreeMap<String, _>| {
            Value::Map(Map::new(entries.into_iter().map(|(key, value)| (key.into(), value))).unwrap())
        };
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(|items| Value::List(items.into())),
            prop::collection::btree_map("[a1]", inner, 0..3).prop_map(map),
        ]
    })
}

#[test]
fn the_digest_follows_its_stored_format() {
    let encoded = b"\x01m\x02s\x01al\x02i\x01ns\x01bs\x02hi";
    assert_eq!(Digest::of(&json(r#"{"b": "hi", "a": [1.0, null]}"#)).0, *blake3::hash(encoded).as_bytes());
}

#[test]
fn a_long_value_is_digested_whole() {
    let text = "x".repeat(100_000);
    let encoded = [b"\x01l\x02s\xa0\x8d\x06", text.as_bytes(), b"t"].concat();
    assert_eq!(Digest::of(&json(&format!(r#"["{text}", true]"#))).0, *blake3::hash(&encoded).as_bytes());
}

#[test]
fn json_keeps_every_digit_that_no_float_has() {
    let long = "[18446744073709551617,-1.000000000000000000001,20.0,20]";
    assert_eq!(serde_json::to_string(&Exact(&json(long))).unwrap(), long);
    assert_ne!(json("18446744073709551617"), json("18446744073709551616"));
    assert_eq!(json("19.989999999999998"), json("19.99"));
    assert_eq!(json("9007199254740993.0"), json("9007199254740993"));
    assert_ne!(json("-1e-400"), json("0.0"));
}

#[test]
fn bad_json_is_refused_with_its_cause() {
    let (deep, long) = ("[".repeat(100_000), "1".repeat(5_000));
    let cases = [
        (r#"{"a": 1, "\u0061": 2}"#, "appears twice"),
        ("1e999", "out of range"),
        (&long, "out of range"),
        (&deep, "128 levels"),
        ("NaN", "expected value"),
        ("[1,]", "trailing comma"),
        ("{} {}", "trailing characters at line 1"),
    ];
    for (text, cause) in cases {
        let error = Value::from_json(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn digests_are_equal_exactly_when_values_are(a in values(), b in values()) {
        prop_assert_eq!(Digest::of(&a) == Digest::of(&b), a == b);
    }

    #[test]
    fn json_gives_back_what_was_written(value in values(), float in prop::num::f64::NORMAL) {
        let value = Value::List([value, float.into()].into());
        prop_assert_eq!(json(&serde_json::to_string(&Exact(&value)).unwrap()), value);
    }

    #[test]
    fn a_float_is_the_decimal_that_it_prints_as(float in prop::num::f64::NORMAL | prop::num::f64::ZERO) {
        let decimal = Value::Number(number(&format!("{float:e}")));
        prop_assert_eq!(&Value::from(float), &decimal);
        prop_assert_eq!(Digest::of(&float.into()), Digest::of(&decimal));
    }

    #[test]
    fn money_adds_and_orders_as_its_cents_do(a in -10_000_000i32..10_000_000, b in -10_000_000i32..10_000_000) {
        let dollars = |cents: i32| Number::from_f64(f64::from(cents) / 100.0).unwrap();
        prop_assert_eq!(dollars(a).checked_add(&dollars(b)), Some(dollars(a + b)));
        prop_assert_eq!(dollars(a).cmp(&number(&format!("{b}e-2"))), a.cmp(&b));
    }
}

//! The agent's limits, each at its edge and one step over it.

use super::*;
use crate::{gateway::memory_kib, limits::assert_memory_under};

const MIB: usize = 1 << 20;

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_tools() {
    let (gateway, model, agent) = with_agent(&["--allow", "*", "--allow-address", "127.0.0.1"]);
    let page = async |uri: axum::http::Uri| "x".repeat(uri.path()[1..].parse().unwrap());
    let site = crate::helpers::serve_on_loopback(axum::Router::new().fallback(page));
    // Gives whether the result tells of a refusal.
    let is_refused = |name: &str, arguments: Value| {
        let result = gateway.try_calls(&model, [call(name, arguments)]).pop().unwrap().to_string();
        assert!(result.len() <= 64 << 10, "{name} gave {} bytes", result.len());
        result.contains(r#""error":"#)
    };
    for (over, expected) in [(0, false), (1, true)] {
        gateway.file("work/large", "x".repeat(16 * MIB + over));
        let refusals = [
            is_refused("read_file", json!({"path": "large"})),
            is_refused("web_extract", json!({"urls": vec![format!("{site}/1"); 5 + over]})),
            is_refused("web_extract", json!({"urls": [format!("{site}/{}", 5 * MIB + over)]})),
            is_refused(
                "memory",
                json!({"action": "add", "content": "x".repeat(4000 * (1 - over) + 97 * over)}),
            ),
        ];
        assert_eq!(refusals, [expected; 4]);
    }
    let flood = gateway
        .try_calls(&model, [terminal("echo first; head -c 1000000000 /dev/zero | tr '\\0' x; echo last")]);
    for end in ["first", "last"] {
        assert_contains(flood.last().unwrap(), end);
    }
    let sleepers = vec![("terminal", json!({"command": "sleep 300", "background": true})); 17];
    gateway.try_calls(&model, [calls(&sleepers)]);
    assert_eq!(model.outcomes().iter().rev().take(17).filter(|outcome| *outcome == "ok").count(), 16);
    assert_memory_under(512, memory_kib(&agent.0, "VmHWM"));
}

#[tokio::test]
#[ignore = "slow unoptimised"]
async fn limits_of_a_reply() {
    let (gateway, model, agent) = with_agent(&[]);
    let listing = |count| calls(&vec![("skills_list", json!({})); count]);
    assert_eq!(gateway.try_calls(&model, [listing(50)]).len(), 50);
    for step in [listing(51), say("x".repeat(4 * MIB + 1))] {
        model.will([step]);
        gateway.ask("Go").fails("over the limit");
    }
    model.will([say("x".repeat(4 * MIB))]);
    assert_eq!(gateway.ask("Go").reply().len(), 4 * MIB);
    assert_memory_under(512, memory_kib(&agent.0, "VmHWM"));
}

//! Appending, fanning out and replaying, beside Valkey and PostgreSQL.

use crate::{
    Bench,
    gateway::Gateway,
    peers::{postgresql::Events, raw, valkey::Valkey},
    report::{Sample, interleaved},
    runstead::{self, Calls, Reading, appends, settled, wait_for_search},
};

pub const IN_FLIGHT: usize = 512;
pub const CLIENTS: usize = 64;
const SUBSCRIBERS: usize = 100;
const REPLAYED: usize = 100_000;
const OTHER_SESSIONS: usize = 1000;

pub async fn pipelined(bench: &Bench) {
    let gateway = [Gateway::started()];
    let valkey = Valkey::start();
    let count = bench.scaled(500_000);
    let mut searchable = Vec::new();
    let [own, peer, limit] = interleaved(bench.trials, async |side| match side {
        0 => {
            let sample = appends(&gateway, 1, count, Calls::Streamed(IN_FLIGHT)).await;
            let elapsed = sample.elapsed + wait_for_search(&gateway[0]).await;
            searchable.push(Sample { count, elapsed, latencies: Vec::new() });
            settled(&gateway, async { sample }).await
        }
        1 => valkey.appends(1, count, IN_FLIGHT).await,
        _ => raw::appends(count, IN_FLIGHT),
    })
    .await;
    bench.report.heading(&valkey.version);
    bench.report.row("pipelined appends, vs Valkey", &own, &peer, Some(1.5));
    bench.report.row("pipelined appends until searchable, vs Valkey", &searchable, &peer, None);
    bench.report.row("pipelined appends, vs raw append and sync", &own, &limit, None);
}

pub async fn clients(bench: &Bench) {
    let gateway = [Gateway::started()];
    let valkey = Valkey::start();
    let events = Events::start();
    let each = bench.scaled(1500);
    let [unary, from_valkey, own, from_postgresql, limit] =
        interleaved(bench.trials, async |side| match side {
            0 => bench.extra(settled(&gateway, appends(&gateway, CLIENTS, each / 2, Calls::Unary))).await,
            1 => valkey.appends(CLIENTS, each, 1).await,
            2 => settled(&gateway, appends(&gateway, CLIENTS, each, Calls::Streamed(1))).await,
            3 => events.inserts(CLIENTS, each / 2).await,
            _ => raw::appends(CLIENTS * each, CLIENTS),
        })
        .await;
    bench.report.heading(&events.version);
    bench.report.row("64 clients, vs Valkey", &own, &from_valkey, Some(0.75));
    bench.report.row("64 clients, vs PostgreSQL", &own, &from_postgresql, Some(2.0));
    bench.report.row("64 clients with unary calls, vs PostgreSQL", &unary, &from_postgresql, None);
    bench.report.row("64 clients, vs raw append and sync", &own, &limit, None);
}

pub async fn one_client(bench: &Bench) {
    let gateway = [Gateway::started()];
    let valkey = Valkey::start();
    let count = bench.scaled(5000);
    let [unary, peer, own, limit] = interleaved(bench.trials, async |side| match side {
        0 => settled(&gateway, appends(&gateway, 1, count, Calls::Unary)).await,
        1 => valkey.appends(1, count, 1).await,
        2 => settled(&gateway, appends(&gateway, 1, count, Calls::Streamed(1))).await,
        _ => raw::appends(count, 1),
    })
    .await;
    bench.report.heading(&valkey.version);
    bench.report.row("1 client, vs Valkey", &own, &peer, None);
    bench.report.row("1 client with unary calls, vs Valkey", &unary, &peer, None);
    bench.report.row("1 client, vs raw append and sync", &own, &limit, None);
}

/// Measures the delivery of one stream to many subscribers. The reported latencies are the writer's.
pub async fn fan_out(bench: &Bench) {
    let gateway = [Gateway::started()];
    let valkey = Valkey::start();
    let count = bench.scaled(30_000);
    let ours =
        async |reading| settled(&gateway, runstead::fan_out(&gateway[0], SUBSCRIBERS, count, reading)).await;
    let [own, peer, whole] = interleaved(bench.trials, async |side| match side {
        0 => ours(Reading::Text).await,
        1 => valkey.fan_out(SUBSCRIBERS, count).await,
        _ => bench.extra(ours(Reading::Whole)).await,
    })
    .await;
    bench.report.heading(&valkey.version);
    bench.report.row("fan-out to 100 subscribers, vs Valkey", &own, &peer, Some(2.0));
    bench.report.row("fan-out with whole records decoded, vs Valkey", &whole, &peer, None);
}

/// Measures replaying one session, whose events were written interleaved with those of other sessions.
pub async fn replay(bench: &Bench) {
    let mut gateway = Gateway::started();
    let events = Events::start();
    let client = gateway.client().await;
    let stride = if bench.is_quick { 2 } else { 5 };
    let ids = runstead::new_sessions(&client, 1 + OTHER_SESSIONS).await;
    let pick = |turn: usize| {
        if turn.is_multiple_of(stride) { 0 } else { 1 + (turn - turn / stride) % OTHER_SESSIONS }
    };
    let order: Vec<_> = (0..REPLAYED * stride).map(|turn| ids[pick(turn)].as_str()).collect();
    runstead::pipelined_to(&client, order.iter().copied(), IN_FLIGHT).await;
    events.load(&order).await;
    wait_for_search(&gateway).await;
    // So that nothing is served from the memory that writing it filled.
    gateway.stop();
    gateway.start();
    wait_for_search(&gateway).await;
    let [own, peer, whole] = interleaved(3 * bench.trials, async |side| match side {
        0 => runstead::replay(&client, &ids[0], REPLAYED, Reading::Text).await,
        1 => events.replay(&ids[0], REPLAYED).await,
        _ => bench.extra(runstead::replay(&client, &ids[0], REPLAYED, Reading::Whole)).await,
    })
    .await;
    bench.report.heading(&events.version);
    bench.report.row("replay of 100,000 events, vs PostgreSQL", &own, &peer, Some(1.0));
    bench.report.row("replay with whole records decoded, vs PostgreSQL", &whole, &peer, None);
}

//! Writing the store that a release is sealed with. See tests/fixtures/README.md.

use std::collections::BTreeSet;

use runstead_engine::blobs;
use runstead_store::{Commit, Log, Scan, SledLog, SledOptions};

use super::{checks, simulate};

const EVENT_TYPES: usize = 88;

/// A long simulation, copied into the data folder `FIXTURE_HOME`.
#[test]
#[ignore = "writes a fixture"]
fn write_a_store_with_every_type_of_event() {
    let home = std::path::PathBuf::from(std::env::var_os("FIXTURE_HOME").unwrap());
    let has_all = |log: &dyn Log| {
        let types = BTreeSet::from_iter(checks::records(log).values().flatten().map(checks::event_type));
        println!("{} types: {types:?}", types.len());
        types.len() == EVENT_TYPES
    };
    let source = (0..20)
        .map(|seed| simulate(seed, 40))
        .find(|log| has_all(&**log))
        .expect("the simulation brings about every type");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let copy = SledLog::open(&home, SledOptions::default()).unwrap();
        let decoded = checks::records(&*source);
        for (name, records) in checks::stored(&*source) {
            let scope = checks::facts(&*source, &name.parse().unwrap()).await.blob_scope;
            let mut new_blobs = Vec::new();
            for record in &decoded[&name] {
                for key in record.blobs().iter().map(|blob| blobs::key(&scope, &blob.sha256).unwrap()) {
                    new_blobs.push((key, source.blob(key).await.unwrap()));
                }
            }
            let rows = source.scan(&name, Scan::prefix("", usize::MAX)).await.unwrap();
            let commit = Commit {
                fence: copy.claim(&name).await.unwrap().fence,
                stream: name.into(),
                first_seq: 1,
                records,
                rows: rows.into_iter().map(|(key, value)| (key, Some(value))).collect(),
                blob_links: new_blobs.iter().map(|(key, _)| *key).collect(),
                new_blobs,
                ..Commit::default()
            };
            copy.commit(commit).await.unwrap();
        }
    });
}

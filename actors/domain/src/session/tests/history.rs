//! Tests of rewinding, compacting, forking and importing a transcript.

use proptest::prelude::*;

use super::*;

impl Fixture {
    fn rewind(&mut self, message_id: u64) -> Result<u64, Reason> {
        Ok(self
            .run::<RewindResponse>(Command::Rewind(RewindRequest { message_id, ..Default::default() }))?
            .hidden_count)
    }

    fn compact(&mut self, first_message_id: u64, last_message_id: u64) -> Result<u64, Reason> {
        let summary = Some(Message::from_text("", (self.messages.len() + 1).to_string()));
        let request = CompactRequest { first_message_id, last_message_id, summary, ..Default::default() };
        Ok(self.run::<CompactResponse>(Command::Compact(request))?.hidden_count)
    }

    fn forked_at(&self, message_id: u64) -> Self {
        let mut fork = Self { state: SessionState::default(), ..Self::new() };
        fork.run::<()>(Command::CreateFork(self.state.fork(message_id).unwrap())).unwrap();
        assert_eq!(fork.append("user", "too early", 0), Err(Reason::WrongState));
        fork.run::<()>(Command::TakeCopies(Ok(self.messages.clone()))).unwrap();
        fork
    }

    fn import(&mut self, messages: &[(&str, MessageStatus)]) -> (u64, u64) {
        let message = |(id, status): &(&str, MessageStatus)| Message {
            source_id: (*id).into(),
            key: "the same key".into(),
            status: (*status).into(),
            ..Message::from_text("user", *id)
        };
        let request = ImportSessionRequest {
            session: Some(Session::default()),
            options: None,
            messages: messages.iter().map(message).collect(),
        };
        let response: ImportSessionResponse = self.run(Command::Import(request)).unwrap();
        (response.added_count, response.hidden_count)
    }
}

#[test]
fn a_compaction_puts_its_summary_in_place_and_erases_nothing() {
    let mut fixture = Fixture::with_messages(6);
    assert_eq!(fixture.compact(2, 4), Ok(3));
    assert_eq!((fixture.view(), fixture.messages.len()), (["1", "7", "5", "6"].map(String::from).into(), 7));
    assert_eq!(
        (fixture.rewind(3), fixture.rewind(8), fixture.compact(5, 7)),
        (Err(Reason::WrongState), Err(Reason::NotFound), Err(Reason::InvalidArgument))
    );
    assert_eq!((fixture.rewind(5), fixture.view()), (Ok(2), vec!["1".into(), "7".into()]));
}

#[test]
fn a_fork_at_a_hidden_message_gets_back_what_led_up_to_it() {
    let mut fixture = Fixture::with_messages(5);
    fixture.rewind(4).and(fixture.append("user", "6", 0)).and(fixture.compact(1, 2)).unwrap();
    assert_eq!(fixture.view(), ["7", "3", "6"]);
    assert_eq!(fixture.forked_at(0).view(), ["7", "3", "6"]);
    assert_eq!(fixture.forked_at(2).view(), ["1", "2"]);
    assert_eq!(fixture.forked_at(4).view(), ["1", "2", "3", "4"]);
    assert_eq!(fixture.forked_at(6).view(), ["1", "2", "3", "6"]);
    assert_eq!(fixture.forked_at(7).view(), ["7", "3", "6"]);
}

#[test]
fn a_second_import_adds_what_is_new_and_hides_what_its_source_hid() {
    use MessageStatus::{Active, Compacted, Rewound};
    let mut fixture = Fixture::new();
    assert_eq!(fixture.import(&[("a", Active), ("b", Rewound), ("c", Active)]), (3, 0));
    let seq = fixture.seq;
    assert_eq!((fixture.import(&[("a", Active), ("b", Rewound), ("c", Active)]), fixture.seq), ((0, 0), seq));
    assert_eq!(fixture.import(&[("a", Compacted), ("b", Rewound), ("c", Active), ("d", Active)]), (1, 1));
    assert_eq!([1, 2, 3, 4].map(|id| fixture.state.view().status(id)), [Compacted, Rewound, Active, Active]);
}

proptest! {
    #![proptest_config(crate::properties::config(256))]

    #[test]
    fn the_view_matches_a_plain_list(steps in prop::collection::vec((0..5_u8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..40)) {
        let mut fixture = Fixture::new();
        let mut active = Vec::<u64>::new();
        let mut rewound = Vec::new();
        for (kind, one, other) in steps {
            let next_id = fixture.messages.len() as u64 + 1;
            if kind > 1 || active.is_empty() {
                fixture.append("user", &next_id.to_string(), 0).unwrap();
                active.push(next_id);
            } else if kind == 1 {
                let from = one.index(active.len());
                prop_assert_eq!(fixture.rewind(active[from]), Ok((active.len() - from) as u64));
                rewound.extend(active.drain(from..));
            } else {
                let one = one.index(active.len());
                let other = other.index(active.len());
                fixture.compact(active[one.min(other)], active[one.max(other)]).unwrap();
                active.splice(one.min(other)..=one.max(other), [next_id]);
            }
            prop_assert_eq!(fixture.view(), active.iter().map(u64::to_string).collect::<Vec<_>>());
            for id in 1..=fixture.messages.len() as u64 {
                let status = fixture.state.view().status(id);
                prop_assert_eq!((status == MessageStatus::Active, status == MessageStatus::Rewound), (active.contains(&id), rewound.contains(&id)));
            }
        }
    }
}

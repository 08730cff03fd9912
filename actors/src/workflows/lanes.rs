//! Launching in a lane, which has at most one workflow under way.
//!
//! A lane's workflows are numbered, and each one's id is derived from the lane and its number. So launches
//! that race meet at one actor, with no index to keep. A launch goes to the lane's last workflow, and on to
//! the next number if that has ended.
//!
//! A retry must start from the same number, or it would miss its receipt among later workflows. So the first
//! sending stores its starting number, as a receipt in the stream whose id is derived from its command id.

use std::sync::Arc;

use prost::Message;
use runstead_domain::{Caller, workflow::id_from};
use runstead_engine::{Identity, Request, error::stored_field, host::Action, records};
use runstead_proto::{Result, StreamName, v1::*};

use super::WorkflowService;

/// One of a lane's workflows.
#[derive(Clone, Message)]
struct PlaceInLane {
    /// Its profile, board and tenant are part of the lane's name.
    #[prost(message, optional, tag = "1")]
    origin: Option<Origin>,
    #[prost(string, tag = "2")]
    lane_key: String,
    #[prost(uint64, tag = "3")]
    number: u64,
}

impl PlaceInLane {
    fn stream(&self) -> Result<StreamName> {
        self.stream_of(self.number)
    }

    fn stream_of(&self, number: u64) -> Result<StreamName> {
        let Origin { profile, board, tenant, .. } = stored_field("a lane's origin", self.origin.as_ref())?;
        StreamName::workflow(&id_from("wf", &[profile, board, tenant, &self.lane_key, &number.to_string()]))
    }
}

/// Whether the reply says that the launch must go on to the next number.
fn is_passed_on(response: &RunWorkflowResponse) -> bool {
    response.workflow.as_ref().is_some_and(|workflow| workflow.superseded)
}

impl WorkflowService {
    pub(super) async fn run_in_lane(
        &self,
        caller: &Arc<Caller>,
        request: RunWorkflowRequest,
        own_stream: &StreamName,
    ) -> Result<RunWorkflowResponse> {
        let identity = Identity::unary(caller, &request)?;
        if let Some(start) = self.actors.first_reply(own_stream, caller, &identity).await?
            && let Some(response) = self.first_response(caller, &identity, start.decode()?).await?
        {
            return Ok(response);
        }

        let size_bytes = request.encoded_len();
        let checked = self.check_launch(caller, request).await?;
        let mut place = PlaceInLane {
            origin: Some(checked.launch.origin.clone()),
            lane_key: checked.launch.lane_key.clone(),
            number: 0,
        };
        place.number = self.last_number(&place).await?;
        if !matches!(identity, Identity::None) {
            let mut remember = Request::of(Action::Remember, identity.clone());
            remember.reply_fields = place.encode_to_vec().into();
            place = self.actors.run(own_stream, caller, remember, 0).await?.decode()?;
        }
        loop {
            let stream = place.stream()?;
            let launch = checked.resolved().into_request(identity.clone(), None);
            match self.actors.run(&stream, caller, launch, size_bytes).await {
                Ok(reply) => {
                    let response = self.actors.response::<RunWorkflowRequest>(&stream, reply)?;
                    if !is_passed_on(&response) {
                        return Ok(response);
                    }
                }
                Err(error) if error.reason() == Reason::Purged => {}
                Err(error) => return Err(error),
            }
            place.number += 1;
        }
    }

    /// Retraces an earlier sending. `None` if that never got as far as a launch.
    async fn first_response(
        &self,
        caller: &Arc<Caller>,
        identity: &Identity,
        mut place: PlaceInLane,
    ) -> Result<Option<RunWorkflowResponse>> {
        loop {
            let stream = place.stream()?;
            if let Some(reply) = self.actors.first_reply(&stream, caller, identity).await? {
                let response = self.actors.response::<RunWorkflowRequest>(&stream, reply)?;
                if !is_passed_on(&response) {
                    return Ok(Some(response));
                }
            } else if !records::ever_existed(&*self.log, &stream).await? {
                return Ok(None);
            }
            place.number += 1;
        }
    }

    /// The number of the lane's last workflow, or 0 if it has none. It is found by doubling and halving.
    async fn last_number(&self, lane: &PlaceInLane) -> Result<u64> {
        let mut last = 0;
        let mut step = 1;
        while records::ever_existed(&*self.log, &lane.stream_of(last + step)?).await? {
            last += step;
            step *= 2;
        }
        while step > 1 {
            step /= 2;
            if records::ever_existed(&*self.log, &lane.stream_of(last + step)?).await? {
                last += step;
            }
        }
        Ok(last)
    }
}

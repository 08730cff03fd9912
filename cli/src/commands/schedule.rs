//! `runstead schedule`: tasks and workflows that start at set times. A slot is one such time, and a firing
//! is what the schedule did at one.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use futures::TryStreamExt;
use runstead_client::{
    Client,
    v1::{schedule::Timing, schedule_action::Kind, *},
};
use runstead_proto::json::{Defaults, to_json};
use serde_json::Value;

use super::{
    origin::OriginFlags,
    task::create::Setup,
    workflow::graphs::{Bindings, named_graph, print_warnings, report_defects},
};
use crate::{
    home::connect,
    ids,
    input::text_or_stdin,
    output::{Output, brief, indented, labelled_lines, object, word},
    reply::Required,
    when,
};

const WHEN_HELP: &str =
    "`in 30m` or 2027-01-31T09:00 for once, `every 2h`, `weekdays at 9am`, or cron such as '0 9 * * 1-5'";
const EXAMPLES: &str = "\
Examples:
  runstead schedule create 'weekdays at 9am' --task 'Summarise the open pull requests'
  runstead schedule create 'every 6h' --workflow research --set question='What changed upstream?'";
const OUTCOME_WITHIN: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant)]
pub enum Command {
    /// Create a schedule, and print its id
    #[command(after_help = EXAMPLES)]
    Create {
        #[arg(help = WHEN_HELP)]
        when: String,
        /// Create it paused
        #[arg(long)]
        paused: bool,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        origin: OriginFlags,
    },
    /// List the schedules
    List,
    /// Show a schedule, and what came of its last firing
    Show(ScheduleName),
    /// Change a schedule. What is not given stays
    Update {
        #[command(flatten)]
        schedule: ScheduleName,
        #[arg(long, help = WHEN_HELP)]
        when: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Let its slots pass. They are not made up
    Pause(ScheduleName),
    /// Go on from the next slot
    Resume(ScheduleName),
    /// Start its action now, and print the id of what it started
    Run(ScheduleName),
    /// End a schedule for good. What it has started goes on
    Remove(ScheduleName),
}

#[derive(clap::Args)]
pub struct ScheduleName {
    /// The schedule's id, a unique prefix of it, or its name
    schedule: String,
}

#[derive(clap::Args)]
pub struct Settings {
    /// [default: the task's title or the graph's name]
    #[arg(long)]
    name: Option<String>,
    /// A time zone such as Europe/Paris [default: this machine's]
    #[arg(long, value_name = "ZONE", visible_alias = "tz")]
    time_zone: Option<String>,
    /// End after this many slots, or with 0 never
    #[arg(long, value_name = "COUNT")]
    repeat: Option<u32>,
    /// Pass over a slot that is long past, instead of making up for the missed ones once
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_missed: Option<bool>,
    /// Pass over a slot while what the last one started is unfinished
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_overlap: Option<bool>,
    /// Start a task with this title
    #[arg(long, value_name = "TITLE", conflicts_with = "workflow", help_heading = "What it starts")]
    task: Option<String>,
    /// The task's description, or - for standard input
    #[arg(long, value_name = "TEXT", help_heading = "What it starts")]
    body: Option<String>,
    /// Start a run of this graph: a file, which is read now, or a name from the library, which is read each time
    #[arg(long, value_name = "GRAPH", help_heading = "What it starts")]
    workflow: Option<String>,
    #[command(flatten, next_help_heading = "What it starts")]
    bindings: Bindings,
    #[command(flatten)]
    setup: Setup,
}

impl Settings {
    /// The changes that the flags ask for. `present` is what the schedule starts now, if it exists.
    fn changes(self, when: Option<String>, present: Option<Kind>) -> Result<ScheduleChanges> {
        let for_task = self.task.is_some() || self.body.is_some() || self.setup != Setup::default();
        let for_workflow = self.workflow.is_some() || self.bindings != Bindings::default();
        ensure!(
            !(for_task && for_workflow),
            "give the flags of a task (--task, --body and those under \"How it runs\") or of a workflow (--workflow, --set and the like), not both"
        );
        let kind = if for_task {
            let old = if let Some(Kind::Task(spec)) = present { spec } else { TaskSpec::default() };
            let title = self.task.unwrap_or(old.title);
            let body = self.body.map(text_or_stdin).transpose()?.unwrap_or(old.body);
            ensure!(!title.is_empty(), "give the task's title with --task");
            Some(Kind::Task(TaskSpec {
                title,
                body,
                setup: Some(self.setup.apply_to(old.setup.unwrap_or_default())?),
                ..old
            }))
        } else if for_workflow {
            let spec = match (self.workflow, present) {
                (Some(graph), _) => WorkflowSpec { graph: Some(named_graph(&graph)?), ..Default::default() },
                (None, Some(Kind::Workflow(spec))) => spec,
                (None, _) => bail!("name the graph with --workflow"),
            };
            Some(Kind::Workflow(self.bindings.apply_to(spec)?))
        } else {
            None
        };
        let Self { name, time_zone, repeat, skip_missed, skip_overlap, .. } = self;
        let action = kind.map(|kind| ScheduleAction { kind: Some(kind) });
        Ok(ScheduleChanges { name, when, time_zone, repeat, skip_missed, skip_overlap, paused: None, action })
    }
}

/// Reports a refused graph's defects, or an accepted graph's warnings. They are printed now, because nobody
/// will be there to read them when the schedule fires.
async fn report_findings<T>(
    outcome: runstead_client::Result<T>,
    client: &Client,
    graph: Option<&WorkflowSpec>,
    output: Output,
) -> Result<T> {
    let accepted = report_defects(outcome, client, graph, output).await?;
    if graph.is_some() {
        let report = client.call(ValidateWorkflowRequest { spec: graph.cloned(), for_launch: true }).await;
        // The schedule is saved by now, so a failure to fetch warnings must not fail the command.
        if let Ok(report) = report {
            print_warnings(&report.warnings);
        }
    }
    Ok(accepted)
}

fn graph_of(changes: &ScheduleChanges) -> Option<WorkflowSpec> {
    match changes.action.as_ref()?.kind.as_ref()? {
        Kind::Workflow(spec) => Some(spec.clone()),
        Kind::Task(_) => None,
    }
}

/// When the schedule next fires, in its own time zone. It is empty if there is no next slot.
fn next_time(schedule: &Schedule) -> String {
    let zone = jiff::tz::TimeZoneDatabase::bundled().get(&schedule.time_zone).ok();
    let instant = schedule.next_at.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
    match (instant, zone) {
        (Some(instant), Some(zone)) => {
            instant.to_zoned_datetime(zone).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
        }
        _ => String::new(),
    }
}

fn outcome(firing: &Firing) -> String {
    match firing {
        Firing { overlapped: true, .. } => "passed over, since the last one was unfinished".to_owned(),
        Firing { error, .. } if !error.is_empty() => format!("failed: {error}"),
        Firing { started_id, .. } => started_id.clone(),
    }
}

fn show_changed(schedule: Option<Schedule>, output: Output) -> Result<()> {
    let schedule = schedule.required("schedule")?;
    let next =
        if schedule.next_at.is_some() { format!("  next {}", next_time(&schedule)) } else { String::new() };
    let line =
        || format!("{}  {}  {}{next}", schedule.id, word(schedule.status()), brief(&schedule.name, 60));
    Ok(output.show(object(&schedule), line)?)
}

fn show(read: GetScheduleResponse, output: Output) -> Result<()> {
    let schedule = read.schedule.required("schedule")?;
    let action = read.action.required("action")?;
    let mut json = object(&schedule);
    let origin = schedule.origin.clone().required("origin")?;
    json.insert("action".to_owned(), Value::from(object(&action)));
    let meaning = match &schedule.timing {
        Some(Timing::Cron(cron)) if *cron != schedule.when => format!(" (cron {cron})"),
        Some(Timing::EveryMs(period_ms)) => {
            format!(" (every {:#})", jiff::SignedDuration::from_millis(*period_ms as i64))
        }
        _ => String::new(),
    };
    let limit = if schedule.repeat > 0 { format!(" of {}", schedule.repeat) } else { String::new() };
    let skips = [(schedule.skip_missed, "missed slots"), (schedule.skip_overlap, "overlaps")];
    let last = schedule
        .last_firing
        .as_ref()
        .map(|firing| format!("{}  {}", when::show(firing.fired_at), outcome(firing)));
    let details = match action.kind {
        Some(Kind::Task(spec)) => {
            let setup = to_json(&spec.setup.unwrap_or_default(), Defaults::Omit);
            setup.iter().map(|(key, value)| format!("{key}: {value}\n")).collect::<String>() + &spec.body
        }
        Some(Kind::Workflow(spec)) => {
            spec.bindings.iter().map(|(key, value)| format!("{key}={value}\n")).collect::<String>()
                + &spec.context
        }
        None => String::new(),
    };
    let summary = labelled_lines(&[
        ("id", schedule.id.clone()),
        ("name", schedule.name.clone()),
        ("status", word(schedule.status())),
        ("when", format!("{}{meaning}, {}", schedule.when, schedule.time_zone)),
        ("next", next_time(&schedule)),
        ("fired", format!("{}{limit}", schedule.fired_count)),
        ("last", last.unwrap_or_default()),
        (
            "skips",
            skips.iter().filter(|(is_set, _)| *is_set).map(|(_, what)| *what).collect::<Vec<_>>().join(", "),
        ),
        ("profile", origin.profile),
        ("board", origin.board),
        ("tells", origin.session_id),
        ("starts", schedule.summary.clone()),
    ]);
    Ok(output.show(json, || format!("{summary}\n{}", indented(&details, 4)).trim_end().to_owned())?)
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let schedules: Vec<_> = client.list(ListSchedulesRequest::default()).try_collect().await?;
    let cells = |schedule: &Schedule| {
        let last = schedule.last_firing.as_ref().map(outcome).unwrap_or_default();
        [
            schedule.id.clone(),
            brief(&schedule.name, 40),
            word(schedule.status()),
            schedule.when.clone(),
            next_time(schedule),
            last,
        ]
    };
    let if_empty = "No schedules. `runstead schedule create --help` has examples.";
    Ok(output.list(&schedules, object, ["ID", "NAME", "STATUS", "WHEN", "NEXT", "LAST"], cells, if_empty)?)
}

/// Fires the schedule now, and waits for the record that says what the firing started.
async fn fire(client: &Client, schedule_id: String, output: Output) -> Result<()> {
    let stream = format!("schedule/{schedule_id}");
    let id =
        client.call(RunScheduleRequest { schedule_id, options: None }).await?.firing.required("firing")?.id;
    // A firing's id is the `seq` of the record that called for it, so the firing's outcome is recorded after
    // it.
    let subscriptions = vec![Subscription { stream, start: Some(subscription::Start::AfterSeq(id)) }];
    let mut responses = client.subscribe(SubscribeRequest { subscriptions, no_follow: false });
    while let Ok(response) = tokio::time::timeout(OUTCOME_WITHIN, responses.try_next()).await {
        let Some(subscribe_response::Kind::Frames(frames)) = response?.and_then(|response| response.kind)
        else {
            continue;
        };
        for record in frames.decoded() {
            let Some(event::Kind::Schedule(event)) = record?.event.and_then(|event| event.kind) else {
                continue;
            };
            if let Some(schedule_event::Kind::CarriedOut(firing)) = event.kind
                && firing.id == id
            {
                ensure!(firing.error.is_empty(), "nothing was started: {}", firing.error);
                return Ok(output.show(object(&firing), || firing.started_id.clone())?);
            }
        }
    }
    bail!("it has fired, but has yet to start its action; `runstead schedule show` will say what came of it")
}

async fn create(
    client: &Client,
    mut changes: ScheduleChanges,
    origin: OriginFlags,
    output: Output,
) -> Result<()> {
    ensure!(changes.action.is_some(), "say what it starts, with --task or --workflow");
    if changes.time_zone.is_none() {
        changes.time_zone = jiff::tz::TimeZone::system().iana_name().map(str::to_owned);
    }
    let graph = graph_of(&changes);
    let request =
        CreateScheduleRequest { options: None, changes: Some(changes), origin: origin.origin(client).await? };
    let created = client.call(request).await;
    let schedule =
        report_findings(created, client, graph.as_ref(), output).await?.schedule.required("schedule")?;
    output.show(object(&schedule), || schedule.id.clone())?;
    if schedule.next_at.is_some() {
        let is_once = matches!(schedule.timing, Some(Timing::OnceAt(_)));
        let often = if is_once { "once," } else { "again and again, first" };
        output.remark(&format!("It fires {often} on {}.", next_time(&schedule)))?;
    }
    Ok(())
}

async fn update(
    client: &Client,
    schedule_id: String,
    changes: ScheduleChanges,
    output: Output,
) -> Result<()> {
    let graph = graph_of(&changes);
    let updated =
        client.call(UpdateScheduleRequest { schedule_id, options: None, changes: Some(changes) }).await;
    show_changed(report_findings(updated, client, graph.as_ref(), output).await?.schedule, output)
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        let client = &connect().await?;
        let find = async |named: ScheduleName| ids::schedule(client, &named.schedule).await;
        let pause = ScheduleChanges { paused: Some(true), ..Default::default() };
        let resume = ScheduleChanges { paused: Some(false), ..Default::default() };
        match self {
            Self::Create { when, paused, settings, origin } => {
                let changes = ScheduleChanges { paused: Some(paused), ..settings.changes(Some(when), None)? };
                create(client, changes, origin, output).await
            }
            Self::List => list(client, output).await,
            Self::Show(named) => {
                show(client.call(GetScheduleRequest { schedule_id: find(named).await? }).await?, output)
            }
            Self::Update { schedule, when, settings } => {
                let schedule_id = find(schedule).await?;
                let present =
                    client.call(GetScheduleRequest { schedule_id: schedule_id.clone() }).await?.action;
                let changes = settings.changes(when, present.and_then(|action| action.kind))?;
                ensure!(
                    changes != ScheduleChanges::default(),
                    "say what to change; --help lists what can be"
                );
                update(client, schedule_id, changes, output).await
            }
            Self::Pause(named) => update(client, find(named).await?, pause, output).await,
            Self::Resume(named) => update(client, find(named).await?, resume, output).await,
            Self::Run(named) => fire(client, find(named).await?, output).await,
            Self::Remove(named) => {
                let request = RemoveScheduleRequest { schedule_id: find(named).await?, options: None };
                show_changed(client.call(request).await?.schedule, output)
            }
        }
    }
}

//! Creating tasks: one from a spec, or several as the subtasks of a rough idea that is in triage.

use std::{
    collections::HashMap,
    path::{Component, Path},
};

use prost::Message as _;
use runstead_proto::{
    Result,
    blob::sha256,
    limits::{ID_BYTES, KIB, TASK_TEXT_BYTES},
    v1::{board_event::Kind as Happened, *},
};

use super::{Draft, attachments::ATTACHMENTS, config, keys, links, table::Move};
use crate::{Caller, settings::check_profile_name, validate, wrong_state};

/// The most unfinished tasks on one board, all of which are held in memory.
const UNFINISHED_TASKS: usize = 1_000_000;
const SUBTASKS: usize = 100;
const SETUP_BYTES: usize = 16 * KIB;
const ID_DIGITS: usize = 8;

/// Cleans and checks a profile's name. An empty name is allowed, and stands for nobody.
pub(super) fn profile_name(name: &str) -> Result<String> {
    let name = name.trim().to_lowercase();
    if !name.is_empty() {
        check_profile_name(&name)?;
    }
    Ok(name)
}

pub(super) fn clean_title(title: &str) -> Result<String> {
    let title = validate::one_line(title);
    validate::filled("the title", &title, validate::LABEL_BYTES)?;
    Ok(title)
}

/// Refuses control characters, in text that ends up in environment variables and file names.
fn check_printable(what: &str, text: &str) -> Result<()> {
    if text.contains(char::is_control) {
        return Err(Error::invalid(format!("{what} has a control character")).with_value(text.escape_debug()));
    }
    Ok(())
}

/// The tenant of the work that this caller creates, or `None` if neither the request nor a run decides it.
pub(crate) fn tenant_for(caller: &Caller, asked: &str) -> Result<Option<String>> {
    validate::size("the tenant", asked, ID_BYTES)?;
    check_printable("the tenant", asked)?;
    match (caller.run(), asked.trim()) {
        (Some(run), asked) if asked.is_empty() || asked == run.task.tenant => {
            Ok(Some(run.task.tenant.clone()))
        }
        (Some(_), asked) => Err(Error::denied("a run creates work only in its own tenant").with_value(asked)),
        (None, "") => Ok(None),
        (None, asked) => Ok(Some(asked.to_owned())),
    }
}

/// The kind of path that a field takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PathKind {
    Absolute,
    WithinWorkspace,
}

/// Refuses a path that is empty, is of the other kind, or has a `..` or a control character.
pub(super) fn check_path(what: &str, path: &str, kind: PathKind) -> Result<()> {
    let is_absolute = kind == PathKind::Absolute;
    check_printable(what, path)?;
    let parsed = Path::new(path);
    if !path.is_empty()
        && parsed.has_root() == is_absolute
        && !parsed.components().any(|part| part == Component::ParentDir)
    {
        return Ok(());
    }
    let wanted = if is_absolute { "an absolute path" } else { "a path within the workspace" };
    Err(Error::invalid(format!("{what} is {path:?}; it must be {wanted}, with no `..`")).with_value(path))
}

/// Checks a setup and stores it in the task. With a command, the task is a probe, which runs that command in
/// place of an agent. Otherwise it is an ordinary kanban card. No setup means the defaults.
pub(super) fn set_up(task: &mut Task, setup: Option<TaskSetup>) -> Result<()> {
    let mut setup = setup.unwrap_or_default();
    if setup.encoded_len() > SETUP_BYTES {
        return Err(Error::too_large("the setup", setup.encoded_len(), SETUP_BYTES));
    }
    match validate::known::<WorkspaceKind>("workspace", setup.workspace)?.max(WorkspaceKind::Scratch) {
        WorkspaceKind::Scratch if setup.workspace_path.is_empty() => {
            setup.set_workspace(WorkspaceKind::Scratch)
        }
        WorkspaceKind::Scratch => {
            return Err(Error::invalid("a workspace_path needs the workspace dir or worktree"));
        }
        _ => check_path("workspace_path", &setup.workspace_path, PathKind::Absolute)?,
    }
    if !setup.branch.is_empty()
        && (setup.workspace() != WorkspaceKind::Worktree || setup.branch.starts_with('-'))
    {
        return Err(Error::invalid("a branch goes with a worktree, and cannot begin with -")
            .with_value(&setup.branch));
    }
    validate::count("artifacts", setup.artifacts.len(), ATTACHMENTS)?;
    for path in &setup.artifacts {
        check_path("an artifact", path, PathKind::WithinWorkspace)?;
    }
    for text in [&setup.branch, &setup.model].into_iter().chain(&setup.skills) {
        check_printable("the setup", text)?;
    }
    if setup.command.first().is_some_and(String::is_empty)
        || setup.command.iter().any(|word| word.contains('\0'))
    {
        return Err(Error::invalid("a command begins with its program, and has no NUL"));
    }
    validate::duration_ms("max_runtime_ms", setup.max_runtime_ms, *validate::DURATION_MS.start())?;
    // A `max_attempts` of 0 is valid here, and means that the board's limit applies.
    config::retry_limit("max_attempts", setup.max_attempts.max(1))?;
    task.set_kind(if setup.command.is_empty() { TaskKind::Card } else { TaskKind::Probe });
    task.setup = Some(setup);
    Ok(())
}

impl Draft<'_> {
    /// Makes ids that no task has had. They are derived from the command's random number as well as the count
    /// of tasks, because that count alone would repeat after a restore from a backup, and a new task would
    /// then inherit a lost task's git branch.
    fn new_ids(&self, count: usize) -> Vec<String> {
        let seed = format!("{}/{}/{}", self.board.id, self.state.totals.created_count, self.context.entropy);
        let mut ids = Vec::new();
        let mut attempt = 0_u64;
        while ids.len() < count {
            let digits = sha256(format!("{seed}/{attempt}").as_bytes());
            attempt += 1;
            let id = format!("t_{}", &digits[..ID_DIGITS]);
            if !ids.contains(&id) && !self.is_taken(&id) {
                ids.push(id);
            }
        }
        ids
    }

    /// Checks an assignee. A token that is limited to some profiles can assign tasks only to those.
    pub fn assignee(&self, asked: &str) -> Result<String> {
        let name = profile_name(asked)?;
        let caller = self.context.caller;
        if caller.run().is_some() || caller.sees(&name) {
            return Ok(name);
        }
        let message = format!(
            "token {:?} can assign tasks only to {}",
            caller.author.name,
            caller.profiles().join(", ")
        );
        Err(Error::denied(message).with_value(name))
    }

    /// Checks a spec, and returns its task with no id or status yet.
    pub fn new_task(&self, spec: &TaskSpec) -> Result<Task> {
        let caller = self.context.caller;
        let title = clean_title(&spec.title)?;
        config::require_active(&self.board)?;
        config::require_ordinary(&self.board.id)?;
        validate::room(
            "unfinished tasks",
            self.state.tasks.len(),
            UNFINISHED_TASKS,
            "finish some, or use another board",
        )?;
        validate::size("the body", &spec.body, TASK_TEXT_BYTES)?;
        validate::labels([("the key", &spec.key), ("session_id", &spec.session_id)])?;
        validate::time("start_at", spec.start_at)?;
        let mut parent_ids = Vec::new();
        let parents = self.parents(&spec.parent_ids)?;
        for id in &spec.parent_ids {
            if !parent_ids.contains(id) {
                parent_ids.push(id.clone());
            }
        }
        let inherited = parents.iter().map(|parent| &parent.tenant).find(|tenant| !tenant.is_empty());
        let tenant = tenant_for(caller, &spec.tenant)?.or(inherited.cloned()).unwrap_or_default();
        let mut task = Task {
            title,
            assignee: self.assignee(&spec.assignee)?,
            priority: spec.priority,
            tenant,
            parent_ids,
            key: spec.key.clone(),
            created_by: caller.signature().to_owned(),
            created_by_task_id: caller.run().map(|run| run.task.id.clone()).unwrap_or_default(),
            session_id: spec.session_id.clone(),
            created_at: self.now(),
            start_at: spec.start_at,
            ..Task::default()
        };
        set_up(&mut task, spec.setup.clone())?;
        Ok(task)
    }

    /// Creates a task, or returns the one that already has the spec's idempotency key. `schedule_id` is empty
    /// unless a schedule is creating the task.
    pub fn create_task(&mut self, mut spec: TaskSpec, schedule_id: String) -> Result<CreateTaskResponse> {
        if spec.assignee.trim().is_empty() {
            spec.assignee = match self.context.caller.profiles() {
                [only] if self.context.caller.run().is_none() => only.clone(),
                _ => self.board.default_assignee.clone(),
            };
        }
        let mut task = self.new_task(&spec)?;
        if let Some(holder) = self.holder_of_key(&task)? {
            return Ok(CreateTaskResponse { task: Some(holder), existing: true, ..Default::default() });
        }
        task.id = self.new_ids(1).concat();
        task.schedule_id = schedule_id;
        task.tells_session = !task.session_id.is_empty() && !self.context.caller.prints_to(&task.session_id);
        task.abandoned_parent_ids = self.abandoned_among(&task.parent_ids);
        self.place(&mut task);
        if spec.blocked {
            self.put_on_persons_hold(&mut task, BlockKind::Unspecified, "it was created blocked".to_owned());
        } else if spec.triage {
            task.hold = None;
            task.set_status(TaskStatus::Triage);
        }
        self.record(&mut task, Happened::Created(TaskCreated { body: spec.body, result: String::new() }));
        Ok(CreateTaskResponse { task: Some(task), ..Default::default() })
    }

    /// The task that already has this task's idempotency key. An archived task has given its key up.
    fn holder_of_key(&self, task: &Task) -> Result<Option<Task>> {
        if task.key.is_empty() {
            return Ok(None);
        }
        let Some(row) = self.cold_row(keys::idempotency(&task.tenant, &task.key)) else { return Ok(None) };
        let holder = self.find(&runstead_proto::text::decode("the stored id of a task", row)?);
        match holder.filter(|holder| holder.status() != TaskStatus::Archived) {
            Some(holder) if !self.context.caller.sees_task(&holder) => {
                let message = "another profile's task has this key; choose another";
                Err(Error::new(Reason::AlreadyExists, message).with_value(&task.key))
            }
            holder => Ok(holder.map(|holder| holder.into_owned())),
        }
    }

    /// Fills in a task that is in triage, and sends it to the queue.
    pub fn specify(&mut self, request: SpecifyTaskRequest) -> Result<Task> {
        let mut task = self.task_for(&request.task_id, Move::Specify)?;
        let SpecifyTaskRequest { title, body, assignee, .. } = request;
        self.edit(&mut task, TaskChanges { title, body, assignee, ..TaskChanges::default() })?;
        self.requeue(&mut task, 0);
        self.record_plain_move(task, Move::Specify, "")
    }

    /// Splits a task that is in triage into subtasks. They become its parents, so it runs after them.
    pub fn decompose(&mut self, request: DecomposeTaskRequest) -> Result<DecomposeTaskResponse> {
        let mut task = self.task_for(&request.task_id, Move::Specify)?;
        self.edit(&mut task, TaskChanges { assignee: request.assignee, ..TaskChanges::default() })?;
        check_order(&request.subtasks)?;
        let ids = self.new_ids(request.subtasks.len());
        let whole_setup = task.setup.clone().unwrap_or_default();
        // A branch can be checked out only once, so each subtask's worktree gets its default branch.
        let setup = TaskSetup {
            workspace: whole_setup.workspace,
            workspace_path: whole_setup.workspace_path,
            ..TaskSetup::default()
        };
        for (index, Subtask { title, body, assignee, mut after }) in request.subtasks.into_iter().enumerate()
        {
            let assignee = if assignee.trim().is_empty() { task.assignee.clone() } else { assignee };
            let spec = TaskSpec {
                title,
                body,
                assignee,
                priority: task.priority,
                tenant: task.tenant.clone(),
                setup: Some(setup.clone()),
                ..TaskSpec::default()
            };
            let named = |error: Error| Error { message: format!("subtask {index}: {error}"), ..error };
            after.sort_unstable();
            after.dedup();
            let parent_ids = after.iter().map(|sibling| ids[*sibling as usize].clone()).collect();
            let mut subtask =
                Task { id: ids[index].clone(), parent_ids, ..self.new_task(&spec).map_err(named)? };
            subtask.set_status(if after.is_empty() { TaskStatus::Ready } else { TaskStatus::Todo });
            if request.hold {
                self.put_on_hold(
                    &mut subtask,
                    TaskStatus::Todo,
                    BlockKind::Unspecified,
                    format!("it is a new part of {}", task.id),
                );
            }
            self.record(
                &mut subtask,
                Happened::Created(TaskCreated { body: spec.body, result: String::new() }),
            );
        }
        for id in &ids {
            self.add_link(&mut task, id.clone())?;
        }
        self.requeue(&mut task, 0);
        let task =
            self.record_plain_move(task, Move::Specify, &format!("split into {} subtasks", ids.len()))?;
        Ok(DecomposeTaskResponse { receipt: None, task: Some(task), subtask_ids: ids })
    }
}

/// Checks that each subtask's `after` names other subtasks, and that they form no cycle.
fn check_order(subtasks: &[Subtask]) -> Result<()> {
    validate::count("subtasks", subtasks.len(), SUBTASKS)?;
    if subtasks.is_empty() {
        return Err(wrong_state("there are no subtasks; give at least one, or specify the task"));
    }
    let name = |index: usize| format!("subtask {index}");
    for (index, subtask) in subtasks.iter().enumerate() {
        validate::count("entries in `after`", subtask.after.len(), SUBTASKS)?;
        if let Some(stray) = subtask.after.iter().find(|sibling| **sibling as usize >= subtasks.len()) {
            let message = format!(
                "subtask {index} comes after {stray}, but they count from 0 to {}",
                subtasks.len() - 1
            );
            return Err(Error::new(Reason::UnknownParent, message).with_value(stray));
        }
    }
    let named: HashMap<_, _> =
        subtasks.iter().enumerate().map(|(index, subtask)| (name(index), subtask)).collect();
    let parents_of = |id: &str| named[id].after.iter().map(|sibling| name(*sibling as usize)).collect();
    for id in (0..subtasks.len()).map(name) {
        if let Some(cycle) = links::path_through_parents(&id, &id, parents_of) {
            return Err(links::cycle_error(&cycle));
        }
    }
    Ok(())
}

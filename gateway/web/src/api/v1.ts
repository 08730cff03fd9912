// Generated from the .proto files, by `UPDATE_DOCS=1 cargo test --workspace --lib typescript`.
export interface CommandOptions { command_id: string; expected_seq?: number; }
export interface Receipt { stream: string; seq: number; repeat: boolean; position: string; }
export interface Author { name: string; holder: Holder; }
export interface RecordRef { stream: string; seq: number; }
export interface TaskRef { board: string; id: string; tenant: string; }
export interface Origin { profile: string; board: string; tenant: string; session_id: string; created_by: Author | null; created_by_task_id: string; schedule_id: string; }
export interface Delivery { target: string; seq: number; }
export interface BlobRef { sha256: string; size_bytes: number; preview: string; }
export interface Error { reason: Reason; message: string; value: string; }
export type Holder = "unspecified" | "person" | "worker" | "agent" | "system";
export type Reason = "unspecified" | "invalid_argument" | "too_large" | "limit_reached" | "not_found" | "purged" | "already_exists" | "token_missing" | "token_invalid" | "permission_denied" | "command_id_reused" | "seq_mismatch" | "cursor_invalid" | "cursor_foreign" | "cursor_diverged" | "cursor_past_head" | "cursor_expired" | "session_ended" | "turn_held" | "turn_lost" | "already_answered" | "wrong_state" | "overloaded" | "disk_full" | "unavailable" | "corrupt" | "internal" | "illegal_move" | "cycle" | "unknown_parent" | "parents_open" | "run_over" | "run_token_required" | "invalid_graph" | "server_failed" | "server_timed_out" | "login_required";
export interface Board { id: string; description: string; archived: boolean; created_at: string | null; default_assignee: string; max_running: number; max_running_per_profile: number; manual_review: boolean; max_attempts: number; max_returns: number; backoff_ms: number; rate_limit_pause_ms: number; max_runtime_ms: number; }
export interface BoardChanges { description?: string; archived?: boolean; default_assignee?: string; max_running?: number; max_running_per_profile?: number; manual_review?: boolean; max_attempts?: number; max_returns?: number; backoff_ms?: number; rate_limit_pause_ms?: number; max_runtime_ms?: number; }
export interface BoardTotals { created_count: number; done_count: number; archived_count: number; }
export interface BoardSummary { board: Board | null; counts: { [key: string]: number }; seq: number; }
export interface Task { id: string; title: string; status: TaskStatus; assignee: string; priority: number; tenant: string; parent_ids: string[]; kind: TaskKind; setup: TaskSetup | null; key: string; created_by: string; created_by_task_id: string; session_id: string; created_at: string | null; started_at: string | null; finished_at: string | null; start_at: string | null; retry_at: string | null; deadline: string | null; hold: Hold | null; review: Review | null; ignores_parents: boolean; failure_count: number; return_count: number; block_count: number; last_error: string; run_count: number; comment_count: number; attachment_count: number; records: TaskRecords | null; owner: string; node: NodeWork | null; tells_session: boolean; abandoned: boolean; abandoned_parent_ids: string[]; kept_folder: KeptFolder | null; schedule_id: string; }
export interface KeptFolder { host: string; path: string; until: string | null; masked_files: string[]; }
export interface NodeWork { workflow_id: string; node_id: string; item_index?: number; attempt_number: number; try_number: number; timeout_ms: number; max_turns: number; options_json: string; }
export interface RunReport { error_class: ErrorClass; tokens?: number; stderr_tail: string; }
export interface TaskSetup { workspace: WorkspaceKind; workspace_path: string; branch: string; artifacts: string[]; max_runtime_ms: number; max_attempts: number; command: string[]; skills: string[]; model: string; goal_turns: number; attributes: { [key: string]: string }; }
export interface Hold { id: number; kind: BlockKind; reason: string; set_by: Author | null; since: string | null; person_only: boolean; }
export interface Review { pending: boolean; implementer: string; reviewer: string; requested_at: string | null; needs_person: boolean; remarks: string; }
export interface TaskRecords { created: number; last: number; body: number; result: number; claim: number; run: number; comment: number; finished: number; }
export interface Run { number: number; profile: string; worker: string; is_review: boolean; started_at: string | null; ended_at: string | null; outcome: RunOutcome; summary: string; metadata_json: string; created_task_ids: string[]; error: string; session_id: string; exit_code?: number; report: RunReport | null; }
export interface Lease { id: number; task_id: string; run: Run | null; worker_id: string; lease_ms: number; note: string; steering_seq: number; revocation: string; }
export interface Handoff { summary: string; result: string; metadata_json: string; created_task_ids: string[]; artifacts: Attachment[]; }
export interface Comment { number: number; author: string; text: string; time: string | null; steers_run: number; }
export interface Attachment { name: string; media_type: string; blob: BlobRef | null; added_by: string; added_at: string | null; }
export interface Obstacle { kind: ObstacleKind; cause: string; remedy: string; until: string | null; }
export type TaskStatus = "unspecified" | "triage" | "todo" | "scheduled" | "ready" | "running" | "blocked" | "review" | "done" | "archived";
export type TaskKind = "unspecified" | "card" | "probe" | "node" | "turn";
export type ErrorClass = "unspecified" | "transport" | "unknown" | "transport_exhausted" | "early_death" | "cap_exhausted" | "timeout" | "malformed_turn" | "lease_busy" | "ratelimit" | "cancelled" | "stale_graph" | "schema" | "declared_failure" | "inputs" | "precondition" | "fanout_empty" | "quorum" | "item_record" | "killed" | "crashed" | "spawn" | "budget_exhausted" | "precheck_skipped" | "answer_schema_invalid" | "ceiling_exceeded" | "left_live_descendants" | "provider_400" | "config_input" | "unresolved_model" | "fatal_quota" | "quota_exhausted" | "bead_close" | "effect_receipt" | "incomplete_work" | "lane_wreckage" | "forbidden_model" | "resume_policy" | "route_unavailable" | "route_inexpressible" | "route_substitution_denied" | "seat_cap" | "seat_unsupported" | "seat_wait";
export type WorkspaceKind = "unspecified" | "scratch" | "dir" | "worktree";
export type BlockKind = "unspecified" | "dependency" | "needs_input" | "capability" | "transient" | "gave_up" | "abandoned_parent" | "restored";
export type RunOutcome = "unspecified" | "completed" | "blocked" | "review_requested" | "changes_requested" | "failed" | "spawn_failed" | "timed_out" | "protocol_violation" | "rate_limited" | "crashed" | "stale" | "released" | "reclaimed" | "scheduled" | "gave_up" | "interrupted";
export type ObstacleKind = "unspecified" | "finished" | "running" | "triage" | "hold" | "parents" | "start_time" | "backoff" | "lease" | "manual_review" | "board_archived" | "cap" | "unassigned" | "no_worker" | "workers_busy";
export interface BoardEvent { board_saved?: Board; created?: TaskCreated; edited?: TaskEdited; moved?: TaskMoved; linked?: string; unlinked?: string; commented?: TaskCommented; attached?: Attachment; detached?: string; claimed?: Lease; heartbeat?: string; run_ended?: RunEnded; lease_released?: number; deleted?: TaskDeleted; imported_event?: ImportedEvent; delivered?: Delivery; folder_kept?: KeptFolder; task: Task | null; from: TaskStatus; previous_seq: number; tell: string; }
export interface TaskCreated { body: string; result: string; }
export interface TaskEdited { body?: string; result?: string; }
export interface TaskMoved { reason: string; }
export interface TaskCommented { comment: Comment | null; previous_seq: number; }
export interface RunEnded { run: Run | null; result: string; previous_seq: number; keeps_lease: boolean; revocation: string; }
export interface TaskDeleted { }
export interface ImportedEvent { kind: string; payload_json: string; time: string | null; }
export interface ServerConfig { transport: ServerTransport; command: string[]; env: { [key: string]: string }; url: string; headers: { [key: string]: string }; oauth: OAuthConfig | null; protocol: ProtocolChoice; timeout_ms: number; connect_timeout_ms: number; idle_timeout_ms: number; max_lifetime_ms: number; include: string[]; exclude: string[]; untrusted: boolean; cwd: string; }
export interface OAuthConfig { client_id: string; client_secret: string; client_metadata_url: string; scopes: string[]; redirect_uri: string; }
export interface SetupField { name: string; prompt: string; required: boolean; secret: boolean; default_value: string; is_set: boolean; }
export interface SetupValue { text?: string; secret_id?: string; }
export interface CatalogEntry { name: string; description: string; source: string; instructions: string; config: ServerConfig | null; fields: SetupField[]; built_in: boolean; presets: { [key: string]: SetupValue }; preset_profile: string; }
export interface Server { name: string; profile: string; status: ServerStatus; config: ServerConfig | null; values: { [key: string]: SetupValue }; revision: number; grant_id: string; tools: BlobRef | null; tool_count: number; discovery_error: string; protocol_version: string; attempt: ServerAttempt | null; attempt_ids: string[]; }
export interface ServerAttempt { id: string; connection_id: string; number: number; action: ConnectionAction; force: boolean; seq: number; stage: AttemptStage; config: ServerConfig | null; values: { [key: string]: SetupValue }; deadline: string | null; connect_url: string; state_sha256: string; login_id: string; code_id: string; grant_id: string; error: string; }
export interface ServerEvent { attempt_began?: ServerChanged; login_awaited?: ServerChanged; called_back?: ServerChanged; grant_staged?: ServerChanged; committed?: ServerChanged; attempt_ended?: ServerChanged; tools_listed?: ServerChanged; grant_refreshed?: ServerChanged; grant_rejected?: ServerChanged; disabled?: ServerChanged; disconnected?: ServerChanged; server: Server | null; }
export interface ServerChanged { }
export interface Tool { name: string; server: string; own_name: string; description: string; input_schema_json: string; read_only: boolean; needs_approval: boolean; }
export interface ToolListing { tools: Tool[]; }
export type ServerTransport = "unspecified" | "stdio" | "http" | "connectors";
export type ProtocolChoice = "unspecified" | "stateless" | "legacy";
export type ServerStatus = "unspecified" | "enabled" | "disabled" | "login_required";
export type ConnectionAction = "unspecified" | "install" | "enable" | "authorize" | "connect" | "reconnect";
export type AttemptStage = "unspecified" | "connecting" | "awaiting_login" | "redeeming" | "verifying" | "committed";
export interface Connection { id: string; status: ConnectionStatus; seq: number; profile: string; session_id: string; tool_call_id: string; task: TaskRef | null; opened_by: Author | null; no_card: boolean; force: boolean; created_at: string | null; deadline: string | null; settled_at: string | null; settled_by: SettledBy; targets: Target[]; interrupting: boolean; }
export interface Target { name: string; kind: TargetKind; action: ConnectionAction; state: TargetState; detail: string; summary: string; instructions: string; fields: SetupField[]; values: { [key: string]: SetupValue }; connect_url: string; account_id: string; attempt: number; attempt_seq: number; committed: boolean; tools: string[]; tool_count: number; discovery_error: string; config_sha256: string; }
export interface ConnectionEvent { opened?: ConnectionChanged; moved?: TargetMoved; settled?: ConnectionChanged; connection: Connection | null; }
export interface ConnectionChanged { }
export interface TargetMoved { target: string; from: TargetState; to: TargetState; mover: Mover; }
export type ConnectionStatus = "unspecified" | "open" | "settled";
export type SettledBy = "unspecified" | "all_resolved" | "continue" | "deadline" | "interrupt";
export type TargetKind = "unspecified" | "mcp" | "connector";
export type TargetState = "unspecified" | "pending" | "initiated" | "connected" | "failed" | "expired" | "skipped" | "not_connected";
export type Mover = "unspecified" | "user" | "watcher" | "clock";
export interface Prompt { id: string; status: PromptStatus; asked_at: string | null; deadline: string | null; epoch: number; clarify?: Clarify; approval?: Approval; settled_by: Author | null; }
export interface Clarify { questions: Question[]; }
export interface Question { id: string; text: string; choices: string[]; multi_select: boolean; answer: string[]; }
export interface Approval { action: string; description: string; pattern: string; choices: ApprovalChoice[]; choice: ApprovalChoice; comment: string; }
export interface Answer { question_id: string; values: string[]; }
export type PromptStatus = "unspecified" | "open" | "answered" | "skipped" | "timed_out" | "cancelled";
export type ApprovalChoice = "unspecified" | "once" | "session" | "always" | "deny";
export interface TaskSpec { title: string; body: string; assignee: string; priority: number; tenant: string; parent_ids: string[]; setup: TaskSetup | null; key: string; triage: boolean; blocked: boolean; start_at: string | null; session_id: string; }
export interface TaskChanges { title?: string; body?: string; assignee?: string; priority?: number; setup: TaskSetup | null; result?: string; reclaim: boolean; status: TaskStatus; reason: string; metadata_json: string; }
export interface Subtask { title: string; body: string; assignee: string; after: number[]; }
export interface CreateTaskRequest { board: string; options: CommandOptions | null; spec: TaskSpec | null; }
export interface CreateTaskResponse { receipt: Receipt | null; task: Task | null; existing: boolean; warning: Obstacle | null; }
export interface UpdateTaskRequest { board: string; options: CommandOptions | null; task_id: string; changes: TaskChanges | null; }
export interface UpdateTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface UpdateTasksRequest { board: string; options: CommandOptions | null; task_ids: string[]; changes: TaskChanges | null; }
export interface UpdateTasksResponse { receipt: Receipt | null; results: TaskResult[]; }
export interface TaskResult { id: string; task?: Task; error?: Error; }
export interface MoveTaskRequest { board: string; options: CommandOptions | null; task_id: string; move: TaskMove; reason: string; force: boolean; start_at: string | null; }
export interface MoveTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface SpecifyTaskRequest { board: string; options: CommandOptions | null; task_id: string; title?: string; body?: string; assignee?: string; }
export interface SpecifyTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface DecomposeTaskRequest { board: string; options: CommandOptions | null; task_id: string; subtasks: Subtask[]; assignee?: string; hold: boolean; }
export interface DecomposeTaskResponse { receipt: Receipt | null; task: Task | null; subtask_ids: string[]; }
export interface LinkTaskRequest { board: string; options: CommandOptions | null; task_id: string; parent_id: string; }
export interface LinkTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface UnlinkTaskRequest { board: string; options: CommandOptions | null; task_id: string; parent_id: string; }
export interface UnlinkTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface CommentOnTaskRequest { board: string; options: CommandOptions | null; task_id: string; text: string; steer: boolean; }
export interface CommentOnTaskResponse { receipt: Receipt | null; task: Task | null; comment: Comment | null; }
export interface AttachFileRequest { board: string; options: CommandOptions | null; task_id: string; attachment: Attachment | null; }
export interface AttachFileResponse { receipt: Receipt | null; task: Task | null; attachment: Attachment | null; }
export interface DetachFileRequest { board: string; options: CommandOptions | null; task_id: string; name: string; }
export interface DetachFileResponse { receipt: Receipt | null; task: Task | null; }
export interface DeleteTaskRequest { board: string; options: CommandOptions | null; task_id: string; }
export interface DeleteTaskResponse { receipt: Receipt | null; }
export interface ClaimTaskRequest { board: string; options: CommandOptions | null; task_id: string; lease_ms: number; }
export interface ClaimTaskResponse { receipt: Receipt | null; task: Task | null; lease: Lease | null; run_token: string; prompt: string; }
export interface HeartbeatTaskRequest { board: string; options: CommandOptions | null; task_id: string; note: string; }
export interface HeartbeatTaskResponse { receipt: Receipt | null; }
export interface CompleteTaskRequest { board: string; options: CommandOptions | null; task_id: string; handoff: Handoff | null; force: boolean; review_id: number; }
export interface CompleteTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface BlockTaskRequest { board: string; options: CommandOptions | null; task_id: string; reason: string; kind: BlockKind; }
export interface BlockTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface UnblockTaskRequest { board: string; options: CommandOptions | null; task_id: string; answer: string; hold_id: number; }
export interface UnblockTaskResponse { receipt: Receipt | null; task: Task | null; }
export interface RequestReviewRequest { board: string; options: CommandOptions | null; task_id: string; handoff: Handoff | null; reviewer: string; force: boolean; }
export interface RequestReviewResponse { receipt: Receipt | null; task: Task | null; }
export interface RequestChangesRequest { board: string; options: CommandOptions | null; task_id: string; reason: string; force: boolean; review_id: number; }
export interface RequestChangesResponse { receipt: Receipt | null; task: Task | null; }
export interface ImportTaskRequest { board: string; options: CommandOptions | null; task: Task | null; body: string; result: string; runs: Run[]; comments: Comment[]; attachments: Attachment[]; events: ImportedEvent[]; }
export interface ImportTaskResponse { receipt: Receipt | null; task: Task | null; existing: boolean; }
export type TaskMove = "unspecified" | "promote" | "schedule" | "hold" | "triage" | "reclaim" | "reopen" | "archive";
export interface Workflow { id: string; name: string; status: WorkflowStatus; origin: Origin | null; lane_key: string; superseded: boolean; revision: number; verdict: WorkflowStatus; error: string; created_at: string | null; finished_at: string | null; source: BlobRef | null; in_inbox: boolean; }
export interface WorkflowTotals { attempt_count: number; tokens: number; paid_count: number; retry_count: number; }
export interface Node { id: string; type: NodeType; status: NodeStatus; position: number; parent_ids: string[]; fingerprint: string; started_at: string | null; finished_at: string | null; error_class: ErrorClass; error: string; attempt_count: number; tokens: number; paid_count: number; gate: Gate | null; wake_at: string | null; deadline: string | null; fan_out: FanOut | null; earlier_item_count: number; suspended: boolean; has_leftovers: boolean; task_id: string; failed_items: string[]; }
export interface Gate { node_id: string; hold_id: number; question: string; context: string; options: string[]; default_option: string; since: string | null; expires_at: string | null; error: string; }
export interface FanOut { item_count: number; started_count: number; done_count: number; partial_count: number; failed_count: number; skipped_count: number; cancelled_count: number; output_bytes: number; consumed_count: number; source_count: number; }
export interface Item { index: number; position: number; item_json: string; status: NodeStatus; output_json: string; error_class: ErrorClass; error: string; attempt_count: number; duration_ms: number; arrival: number; task_id: string; }
export interface Attempt { number: number; node_id: string; item_position?: number; kind: AttemptKind; status: AttemptStatus; task_id: string; not_before: string | null; worker: string; session_id: string; tries: Tries | null; prompt_bytes: number; }
export interface Tries { count: number; transient_count: number; bounded_count: number; lost_count: number; rate_limit_count: number; correction: string; last_error_class: ErrorClass; last_error: string; started_at: string | null; }
export interface NodeSteering { node_id: string; lines: Comment[]; }
export interface WorkflowSummary { workflow: Workflow | null; counts: { [key: string]: number }; }
export interface WorkflowSpec { graph_json?: string; library_name?: string; bindings: { [key: string]: string }; context: string; pass_when_gates: boolean; }
export interface Finding { node: string; field: string; message: string; suggestion: string; line: number; column: number; }
export interface Parameter { name: string; description: string; default_value?: string; choices: string[]; }
export interface LibraryGraph { name: string; description: string; tags: string[]; parameters: Parameter[]; node_count: number; starter: boolean; saved_at: string | null; source: BlobRef | null; }
export type WorkflowStatus = "unspecified" | "running" | "held" | "done" | "failed" | "stopped" | "partial";
export type NodeType = "unspecified" | "agent" | "gate" | "echo" | "join";
export type NodeStatus = "unspecified" | "pending" | "running" | "held" | "done" | "partial" | "failed" | "skipped" | "cancelled";
export type AttemptKind = "unspecified" | "agent" | "precheck" | "probe";
export type AttemptStatus = "unspecified" | "waiting" | "queued" | "running";
export interface Schedule { id: string; name: string; status: ScheduleStatus; when: string; once_at?: string; every_ms?: number; cron?: string; time_zone: string; repeat: number; skip_missed: boolean; skip_overlap: boolean; origin: Origin | null; summary: string; action: BlobRef | null; created_at: string | null; next_at: string | null; last_slot: string | null; fired_count: number; last_firing: Firing | null; last_started_id: string; action_set_at: string | null; held_slot: string | null; }
export interface ScheduleAction { task?: TaskSpec; workflow?: WorkflowSpec; }
export interface Firing { id: number; slot: string | null; fired_at: string | null; started_id: string; error: string; overlapped: boolean; }
export interface ScheduleEvent { created?: ScheduleSaved; changed?: ScheduleSaved; fired?: Firing; missed?: string; carried_out?: Firing; noticed?: string; delivered?: Delivery; schedule: Schedule | null; tell: string; }
export interface ScheduleSaved { }
export type ScheduleStatus = "unspecified" | "active" | "paused" | "completed" | "removed";
export interface Message { id: number; role: string; parts: Part[]; tool_calls: ToolCall[]; tool_call_id: string; tool_name: string; finish_reason: string; model: string; usage: Usage | null; time: string | null; key: string; source_id: string; status: MessageStatus; summary: boolean; attributes: { [key: string]: string }; }
export interface Part { kind: PartKind; text: string; data: string; blob: BlobRef | null; media_type: string; url: string; name: string; }
export interface ToolCall { id: string; name: string; arguments: string; arguments_blob: BlobRef | null; }
export interface Usage { input_tokens: number; output_tokens: number; cache_read_tokens: number; cache_write_tokens: number; reasoning_tokens: number; cost_usd: number; }
export type MessageStatus = "unspecified" | "active" | "compacted" | "rewound";
export type PartKind = "unspecified" | "text" | "reasoning" | "image" | "audio" | "file" | "opaque";
export interface Session { id: string; profile: string; title: string; source: string; model: string; system_prompt: Part | null; parent_id: string; relation: Relation; status: SessionStatus; archived: boolean; started_at: string | null; ended_at: string | null; end_reason: string; preview: string; attributes: { [key: string]: string }; imported_usage: Usage | null; copying: ForkCopy | null; fork_error: string; task: TaskRef | null; }
export interface ForkCopy { through_message_id: number; }
export interface Totals { message_count: number; tool_call_count: number; usage: Usage | null; last_active: string | null; last_message_seq: number; }
export interface View { spans: Span[]; tail_after: number; rewound: Span[]; }
export interface Span { first: number; last: number; }
export interface Turn { epoch: number; status: TurnStatus; writer: Author | null; lease_ms: number; started_at: string | null; reason: string; expired: boolean; }
export interface AgentCall { id: number; task: TaskRef | null; status: AgentCallStatus; wants_reply: boolean; epoch: number; lost_count: number; }
export interface ToolProgress { tool_call_id: string; tool_name: string; running: boolean; awaited_id: string; changed_arguments: string; }
export interface ReplyDraft { kind: PartKind; }
export interface QueuedInput { seq: number; message: Message | null; }
export interface TodoOrder { revision: number; ids: string[]; }
export interface Todo { id: string; content: string; status: TodoStatus; parent_id?: string; }
export interface Grant { seq: number; pattern: string; saving: boolean; }
export interface SessionSummary { session: Session | null; totals: Totals | null; turn: Turn | null; open_prompt_count: number; seq: number; }
export type Relation = "unspecified" | "fork" | "subagent" | "continuation";
export type SessionStatus = "unspecified" | "open" | "ended";
export type TurnStatus = "unspecified" | "running" | "completed" | "failed" | "interrupted";
export type AgentCallStatus = "unspecified" | "ordering" | "ordered" | "withdrawing";
export type TodoStatus = "unspecified" | "pending" | "in_progress" | "completed" | "cancelled";
export interface SessionEvent { message_added?: MessageAdded; reply_extended?: ReplyExtended; created?: SessionCreated; titled?: SessionTitled; ended?: SessionEnded; archived?: SessionArchived; input_queued?: InputQueued; turn_began?: TurnBegan; turn_closed?: TurnClosed; prompt_opened?: PromptOpened; answers_locked?: AnswersLocked; prompt_settled?: PromptSettled; grant_saved?: GrantSaved; todo_set?: TodoSet; todos_revised?: TodosRevised; rewound?: SessionRewound; compacted?: SessionCompacted; messages_hidden?: MessagesHidden; usage_imported?: UsageImported; fork_copied?: ForkCopied; connection_shown?: Connection; agent_called?: AgentCall; agent_dismissed?: number; tool_progressed?: ToolProgress; }
export interface MessageAdded { message: Message | null; ends_reply: boolean; queued_at_seq: number; }
export interface ReplyExtended { kind: PartKind; }
export interface SessionCreated { session: Session | null; view: View | null; }
export interface SessionTitled { title: string; }
export interface SessionEnded { reason: string; time: string | null; }
export interface SessionArchived { archived: boolean; }
export interface InputQueued { message: Message | null; }
export interface TurnBegan { epoch: number; lease_ms: number; took_over: boolean; }
export interface TurnClosed { status: TurnStatus; reason: string; expired: boolean; }
export interface PromptOpened { prompt: Prompt | null; }
export interface AnswersLocked { prompt_id: string; answers: Answer[]; }
export interface PromptSettled { prompt: Prompt | null; }
export interface GrantSaved { grant_seq: number; error: string; }
export interface TodoSet { todo: Todo | null; }
export interface TodosRevised { order: TodoOrder | null; }
export interface SessionRewound { message_id: number; }
export interface SessionCompacted { first_message_id: number; last_message_id: number; }
export interface MessagesHidden { spans: Span[]; status: MessageStatus; }
export interface UsageImported { usage: Usage | null; }
export interface ForkCopied { error: string; }
export interface SandboxGrants { readable_paths: string[]; writable_paths: string[]; variables: string[]; network: boolean; }
export interface Confinement { mechanism: SandboxMechanism; strict: boolean; shortfalls: string[]; }
export type SandboxMechanism = "unspecified" | "none" | "namespaces" | "landlock";
export interface Profile { name: string; description: string; allowed_patterns: string[]; enabled_toolsets: string[]; disabled_toolsets: string[]; toolsets: Toolset[]; triages: boolean; grants: SandboxGrants | null; }
export interface Toolset { name: string; description: string; members: string[]; }
export interface Token { name: string; holder: Holder; tier: Tier; permissions: Permission[]; profiles: string[]; secret_sha256: string; created_at: string | null; boards: string[]; }
export interface ConfigEntry { key: string; value: string; default_value: string; description: string; }
export interface SettingsEvent { profile_saved?: Profile; token_created?: Token; token_revoked?: string; config_set?: ConfigEntry; config_unset?: string; graph_saved?: LibraryGraph; graph_removed?: string; catalog_saved?: CatalogEntry; catalog_removed?: string; }
export type Tier = "unspecified" | "read" | "operate" | "owner";
export type Permission = "unspecified" | "read" | "write_sessions" | "answer" | "manage_settings" | "manage_tokens" | "manage_store" | "write_tasks" | "work" | "write_workflows" | "use_tools";
export interface WorkflowEvent { launched?: Workflow; amended?: Workflow; changed?: Workflow; graph_written?: GraphWritten; node_reset?: NodeReset; node_removed?: string; node_opened?: NodeOpened; node_changed?: NodeChanged; node_settled?: NodeSettled; items_listed?: ItemsSaved; items_settled?: ItemsSaved; attempt_deferred?: Attempt; attempt_dispatched?: AttemptDispatched; attempt_started?: Attempt; attempt_ended?: AttemptEnded; steered?: NodeSteered; noticed?: string; delivered?: Delivery; node: Node | null; totals: WorkflowTotals | null; tell: string; }
export interface GraphWritten { first: boolean; last: boolean; }
export interface NodeReset { }
export interface NodeOpened { inputs: string; }
export interface NodeChanged { reason: string; }
export interface NodeSettled { output_json: string; }
export interface ItemsSaved { items: Item[]; }
export interface AttemptDispatched { attempt: Attempt | null; task: Task | null; prompt: string; }
export interface AttemptEnded { number: number; task_id: string; error_class: ErrorClass; error: string; }
export interface NodeSteered { node_id: string; line: Comment | null; task_ids: string[]; }
export interface Record { seq: number; time: string | null; author: Author | null; cause: RecordRef | null; event: Event | null; changes: RowChange[]; ends_commit: boolean; row_version: number; }
export interface Event { session?: SessionEvent; settings?: SettingsEvent; board?: BoardEvent; workflow?: WorkflowEvent; schedule?: ScheduleEvent; connection?: ConnectionEvent; server?: ServerEvent; text: string; }
export interface RowChange { upsert?: Row; remove?: string; append?: TextAppend; }
export interface TextAppend { key: string; offset: number; }
export interface Row { key: string; text: string; totals?: Totals; session?: Session; view?: View; turn?: Turn; reply?: ReplyDraft; input?: QueuedInput; prompt?: Prompt; todos?: TodoOrder; todo?: Todo; grant?: Grant; task?: Task; lease?: Lease; board_totals?: BoardTotals; agent_call?: AgentCall; tool_progress?: ToolProgress; profile?: Profile; token?: Token; config?: ConfigEntry; library_graph?: LibraryGraph; catalog_entry?: CatalogEntry; board?: Board; delivery?: Delivery; workflow?: Workflow; workflow_totals?: WorkflowTotals; node?: Node; attempt?: Attempt; steering?: NodeSteering; schedule?: Schedule; firing?: Firing; connection?: Connection; server?: Server; }
export type RunTokenUse = "unspecified" | "after_own_verdict" | "until_worker_stops" | "board_decides";
export interface GetStatusRequest { }
export interface GetStatusResponse { version: string; log_id: string; started_at: string | null; token: Token | null; write_problem: string; load: Load | null; task: TaskRef | null; cluster: Cluster | null; confinement: Confinement | null; }
export interface Cluster { nodes: ClusterNode[]; shard_count: number; }
export interface ClusterNode { address: string; version: string; started_at: string | null; shards: number[]; takes_shards: boolean; answered: boolean; }
export interface Load { session_count: number; loaded_actor_count: number; subscription_count: number; worker_count: number; }
export interface GetLogTailRequest { }
export interface GetLogTailResponse { lines: string[]; }
export interface VerifyRequest { }
export interface VerifyResponse { stream_count: number; record_count: number; blob_count: number; problems: Problem[]; }
export interface Problem { stream: string; seq: number; message: string; }
export interface BackupRequest { }
export interface BackupResponse { data: string; problems: Problem[]; }
export interface PurgeRequest { stream: string; }
export interface PurgeResponse { record_count: number; blob_count: number; }
export interface ImportRecordsRequest { stream: string; records: Record[]; more: boolean; }
export interface ImportRecordsResponse { receipt: Receipt | null; added_count: number; }
export interface BlobScope { stream?: string; profile?: string; task?: TaskRef; }
export interface PutBlobRequest { scope: BlobScope | null; data: string; }
export interface PutBlobResponse { blob: BlobRef | null; }
export interface GetBlobRequest { scope: BlobScope | null; sha256: string; }
export interface GetBlobResponse { data: string; }
export interface CreateBoardRequest { board: string; options: CommandOptions | null; changes: BoardChanges | null; }
export interface CreateBoardResponse { receipt: Receipt | null; board: Board | null; }
export interface UpdateBoardRequest { board: string; options: CommandOptions | null; changes: BoardChanges | null; }
export interface UpdateBoardResponse { receipt: Receipt | null; board: Board | null; }
export interface GetBoardRequest { board: string; }
export interface GetBoardResponse { summary: BoardSummary | null; }
export interface ListBoardsRequest { include_archived: boolean; page_size: number; page_token: string; min_position: string; include_system: boolean; }
export interface ListBoardsResponse { boards: BoardSummary[]; next_page_token: string; }
export interface OpenConnectionRequest { options: CommandOptions | null; profile: string; session_id: string; tool_call_id: string; targets: TargetSpec[]; force: boolean; no_card: boolean; }
export interface TargetSpec { name: string; action: ConnectionAction; }
export interface OpenConnectionResponse { receipt: Receipt | null; connection: Connection | null; }
export interface GetConnectionRequest { connection_id: string; wait: boolean; }
export interface GetConnectionResponse { connection: Connection | null; }
export interface AnswerConnectionRequest { connection_id: string; options: CommandOptions | null; answers: TargetAnswer[]; move_on: boolean; }
export interface TargetAnswer { name: string; skip: boolean; values: { [key: string]: string }; }
export interface AnswerConnectionResponse { receipt: Receipt | null; connection: Connection | null; }
export interface RetryTargetsRequest { connection_id: string; options: CommandOptions | null; names: string[]; }
export interface RetryTargetsResponse { receipt: Receipt | null; connection: Connection | null; }
export interface InterruptConnectionRequest { connection_id: string; options: CommandOptions | null; }
export interface InterruptConnectionResponse { receipt: Receipt | null; connection: Connection | null; }
export interface WakeConnectionRequest { connection_id: string; }
export interface WakeConnectionResponse { }
export interface CompleteLoginRequest { redirect_url: string; }
export interface CompleteLoginResponse { server: Server | null; }
export interface ListInboxRequest { profile: string; page_size: number; page_token: string; min_position: string; }
export interface ListInboxResponse { items: InboxItem[]; next_page_token: string; }
export interface AnswerInboxRequest { stream: string; options: CommandOptions | null; item_id: string; words: string[]; question_id: string; verbatim: boolean; skip: boolean; comment: string; other: boolean; }
export interface AnswerInboxResponse { receipt: Receipt | null; prompt?: Prompt; task?: Task; workflow?: Workflow; connection?: Connection; schedule?: Schedule; }
export interface InboxItem { id: string; stream: string; profile: string; title: string; prompt?: Prompt; task?: Task; gate?: Gate; connection?: Connection; workflow?: Workflow; schedule?: Schedule; choices: string[]; }
export interface SaveGraphRequest { options: CommandOptions | null; name: string; graph_json: string; tags: string[]; }
export interface SaveGraphResponse { receipt: Receipt | null; graph: LibraryGraph | null; }
export interface RemoveGraphRequest { options: CommandOptions | null; name: string; }
export interface RemoveGraphResponse { receipt: Receipt | null; }
export interface ListGraphsRequest { tags: string[]; page_token: string; }
export interface ListGraphsResponse { graphs: LibraryGraph[]; next_page_token: string; }
export interface GetGraphRequest { name?: string; workflow_id?: string; }
export interface GetGraphResponse { graph_json: string; }
export interface ScheduleChanges { name?: string; when?: string; time_zone?: string; repeat?: number; skip_missed?: boolean; skip_overlap?: boolean; paused?: boolean; action: ScheduleAction | null; }
export interface CreateScheduleRequest { options: CommandOptions | null; changes: ScheduleChanges | null; origin: Origin | null; }
export interface CreateScheduleResponse { receipt: Receipt | null; schedule: Schedule | null; }
export interface UpdateScheduleRequest { schedule_id: string; options: CommandOptions | null; changes: ScheduleChanges | null; }
export interface UpdateScheduleResponse { receipt: Receipt | null; schedule: Schedule | null; }
export interface RunScheduleRequest { schedule_id: string; options: CommandOptions | null; }
export interface RunScheduleResponse { receipt: Receipt | null; firing: Firing | null; }
export interface ReleaseSlotRequest { schedule_id: string; options: CommandOptions | null; skip: boolean; }
export interface ReleaseSlotResponse { receipt: Receipt | null; schedule: Schedule | null; }
export interface RemoveScheduleRequest { schedule_id: string; options: CommandOptions | null; }
export interface RemoveScheduleResponse { receipt: Receipt | null; schedule: Schedule | null; }
export interface GetScheduleRequest { schedule_id: string; }
export interface GetScheduleResponse { schedule: Schedule | null; action: ScheduleAction | null; }
export interface ListSchedulesRequest { id_prefix: string; page_size: number; page_token: string; min_position: string; }
export interface ListSchedulesResponse { schedules: Schedule[]; next_page_token: string; }
export interface SearchFilter { profile: string; after: string | null; before: string | null; exclude_session_ids: string[]; current_session_id: string; include_subagents: boolean; }
export interface DiscoverRequest { query: string; syntax: QuerySyntax; filter: SearchFilter | null; limit: number; sort: SearchSort; roles: string[]; all_roles: boolean; detail: SearchDetail; each_session: boolean; min_position: string; }
export interface DiscoverResponse { hits: SearchHit[]; syntax: QuerySyntax; truncated: boolean; }
export interface SearchHit { summary: SessionSummary | null; message_id: number; role: string; message_status: MessageStatus; snippet: string; messages: Message[]; opening: Message[]; closing: Message[]; }
export interface ScrollRequest { session_id: string; around_message_id: number; window: number; current_session_id: string; }
export interface ScrollResponse { messages: Message[]; messages_before: number; messages_after: number; }
export interface ReadRequest { session_id: string; }
export interface ReadResponse { summary: SessionSummary | null; messages: Message[]; truncated: boolean; }
export interface BrowseRequest { filter: SearchFilter | null; limit: number; min_position: string; }
export interface BrowseResponse { sessions: SessionSummary[]; }
export type QuerySyntax = "unspecified" | "literal" | "operators";
export type SearchSort = "unspecified" | "newest" | "oldest";
export type SearchDetail = "unspecified" | "full" | "snippet";
export interface CreateSessionRequest { session_id: string; options: CommandOptions | null; profile: string; title: string; source: string; model: string; system_prompt: string; parent_id: string; relation: Relation; attributes: { [key: string]: string }; key: string; }
export interface CreateSessionResponse { receipt: Receipt | null; session: Session | null; }
export interface SetTitleRequest { session_id: string; options: CommandOptions | null; title: string; only_if_blank: boolean; }
export interface SetTitleResponse { receipt: Receipt | null; title: string; }
export interface EndSessionRequest { session_id: string; options: CommandOptions | null; reason: string; }
export interface EndSessionResponse { receipt: Receipt | null; }
export interface ArchiveSessionRequest { session_id: string; options: CommandOptions | null; undo: boolean; }
export interface ArchiveSessionResponse { receipt: Receipt | null; }
export interface AppendMessageRequest { session_id: string; options: CommandOptions | null; message: Message | null; epoch: number; wants_reply: boolean; }
export interface AppendMessageResponse { receipt: Receipt | null; message_id: number; queued: boolean; duplicate: boolean; }
export interface BeginTurnRequest { session_id: string; options: CommandOptions | null; lease_ms: number; take_over_epoch: number; }
export interface BeginTurnResponse { receipt: Receipt | null; epoch: number; }
export interface RenewTurnRequest { session_id: string; options: CommandOptions | null; epoch: number; }
export interface RenewTurnResponse { receipt: Receipt | null; }
export interface EndTurnRequest { session_id: string; options: CommandOptions | null; epoch: number; error: string; }
export interface EndTurnResponse { receipt: Receipt | null; input_message_ids: number[]; }
export interface InterruptTurnRequest { session_id: string; options: CommandOptions | null; epoch: number; reason: string; }
export interface InterruptTurnResponse { receipt: Receipt | null; interrupted: boolean; }
export interface TakeInputRequest { session_id: string; options: CommandOptions | null; epoch: number; }
export interface TakeInputResponse { receipt: Receipt | null; message_ids: number[]; }
export interface AppendReplyRequest { session_id: string; options: CommandOptions | null; epoch: number; text: string; reasoning: string; }
export interface AppendReplyResponse { receipt: Receipt | null; }
export interface FinishReplyRequest { session_id: string; options: CommandOptions | null; epoch: number; message: Message | null; }
export interface FinishReplyResponse { receipt: Receipt | null; message_id: number; }
export interface NoteToolProgressRequest { session_id: string; options: CommandOptions | null; epoch: number; progress: ToolProgress | null; }
export interface NoteToolProgressResponse { receipt: Receipt | null; }
export interface AskRequest { session_id: string; options: CommandOptions | null; epoch: number; questions: Question[]; timeout_ms: number; }
export interface AskResponse { receipt: Receipt | null; prompt: Prompt | null; }
export interface RequestApprovalRequest { session_id: string; options: CommandOptions | null; epoch: number; approval: Approval | null; timeout_ms: number; }
export interface RequestApprovalResponse { receipt: Receipt | null; prompt: Prompt | null; }
export interface AnswerPromptRequest { session_id: string; options: CommandOptions | null; prompt_id: string; answers: Answer[]; skip: boolean; choice: ApprovalChoice; comment: string; }
export interface AnswerPromptResponse { receipt: Receipt | null; prompt: Prompt | null; }
export interface SetTodosRequest { session_id: string; options: CommandOptions | null; epoch: number; todos: Todo[]; merge: boolean; }
export interface SetTodosResponse { receipt: Receipt | null; revision: number; }
export interface RewindRequest { session_id: string; options: CommandOptions | null; epoch: number; message_id: number; }
export interface RewindResponse { receipt: Receipt | null; hidden_count: number; }
export interface CompactRequest { session_id: string; options: CommandOptions | null; epoch: number; first_message_id: number; last_message_id: number; summary: Message | null; }
export interface CompactResponse { receipt: Receipt | null; summary_message_id: number; hidden_count: number; }
export interface ForkSessionRequest { session_id: string; options: CommandOptions | null; message_id: number; fork_id: string; title: string; }
export interface ForkSessionResponse { receipt: Receipt | null; session: Session | null; }
export interface ImportSessionRequest { session: Session | null; options: CommandOptions | null; messages: Message[]; }
export interface ImportSessionResponse { receipt: Receipt | null; created: boolean; added_count: number; hidden_count: number; }
export interface PipelineRequest { producer_id: string; commands: PipelinedCommand[]; answered_through: number; }
export interface PipelinedCommand { counter: number; append_message?: AppendMessageRequest; append_reply?: AppendReplyRequest; finish_reply?: FinishReplyRequest; begin_turn?: BeginTurnRequest; renew_turn?: RenewTurnRequest; end_turn?: EndTurnRequest; take_input?: TakeInputRequest; set_todos?: SetTodosRequest; }
export interface PipelineResponse { replies: PipelinedReply[]; }
export interface PipelinedReply { counter: number; append_message?: AppendMessageResponse; append_reply?: AppendReplyResponse; finish_reply?: FinishReplyResponse; begin_turn?: BeginTurnResponse; renew_turn?: RenewTurnResponse; end_turn?: EndTurnResponse; take_input?: TakeInputResponse; set_todos?: SetTodosResponse; error?: Error; }
export interface GetSessionRequest { session_id: string; at_seq?: number; }
export interface GetSessionResponse { summary: SessionSummary | null; active_count: number; compacted_count: number; rewound_count: number; tip_id: string; }
export interface GetPromptRequest { session_id: string; prompt_id: string; wait: boolean; }
export interface GetPromptResponse { prompt: Prompt | null; }
export interface ListMessagesRequest { session_id: string; all: boolean; at_seq?: number; after_message_id: number; last: number; page_size: number; page_token: string; }
export interface ListMessagesResponse { messages: Message[]; seq: number; next_page_token: string; }
export interface ListSessionsRequest { include_archived: boolean; profile: string; source: string; id_prefix: string; page_size: number; page_token: string; min_position: string; except_source: string; }
export interface ListSessionsResponse { sessions: SessionSummary[]; next_page_token: string; }
export interface WatchSessionsRequest { profile: string; cursor: string; }
export interface WatchSessionsResponse { sessions: SessionSummary[]; purged_ids: string[]; cursor: string; }
export interface CreateProfileRequest { name: string; options: CommandOptions | null; description: string; }
export interface CreateProfileResponse { receipt: Receipt | null; }
export interface UpdateProfileRequest { name: string; options: CommandOptions | null; description?: string; allow_patterns: string[]; disallow_patterns: string[]; define_toolsets: Toolset[]; enable_toolsets: string[]; disable_toolsets: string[]; reset_toolsets: string[]; triages?: boolean; grant: SandboxGrants | null; revoke: SandboxGrants | null; }
export interface UpdateProfileResponse { receipt: Receipt | null; }
export interface ListProfilesRequest { page_token: string; }
export interface ListProfilesResponse { profiles: Profile[]; next_page_token: string; }
export interface CreateTokenRequest { token: Token | null; options: CommandOptions | null; }
export interface CreateTokenResponse { receipt: Receipt | null; secret: string; }
export interface RevokeTokenRequest { name: string; options: CommandOptions | null; }
export interface RevokeTokenResponse { receipt: Receipt | null; }
export interface ListTokensRequest { page_token: string; }
export interface ListTokensResponse { tokens: Token[]; next_page_token: string; }
export interface SetConfigRequest { key: string; options: CommandOptions | null; value?: string; }
export interface SetConfigResponse { receipt: Receipt | null; }
export interface PreviewConfigRequest { key: string; value?: string; }
export interface PreviewConfigResponse { old_value: string; new_value: string; seq: number; }
export interface ListConfigRequest { }
export interface ListConfigResponse { entries: ConfigEntry[]; }
export interface ResolveToolsetsRequest { profile: string; preset: string; toolsets: string[]; }
export interface ResolveToolsetsResponse { profile: Profile | null; tools: string[]; hidden_tools: string[]; unknown: string[]; toolsets: Toolset[]; whole_toolsets: string[]; partial_toolsets: string[]; }
export interface GetTaskRequest { board: string; task_id: string; with_prompt: boolean; }
export interface GetTaskResponse { task: Task | null; body: string; result: string; lease: Lease | null; child_ids: string[]; attachments: Attachment[]; prompt: string; }
export interface ExplainTaskRequest { board: string; task_id: string; }
export interface ExplainTaskResponse { task: Task | null; obstacles: Obstacle[]; }
export interface ListTasksRequest { board: string; statuses: TaskStatus[]; include_archived: boolean; assignee?: string; tenant?: string; id_prefix: string; page_size: number; page_token: string; }
export interface ListTasksResponse { tasks: Task[]; next_page_token: string; }
export interface ListRunsRequest { board: string; task_id: string; page_size: number; page_token: string; }
export interface ListRunsResponse { runs: Run[]; next_page_token: string; }
export interface ListCommentsRequest { board: string; task_id: string; page_size: number; page_token: string; }
export interface ListCommentsResponse { comments: Comment[]; next_page_token: string; }
export interface ListTaskRecordsRequest { board: string; task_id: string; page_size: number; page_token: string; }
export interface ListTaskRecordsResponse { records: Record[]; next_page_token: string; }
export interface AddToCatalogRequest { options: CommandOptions | null; text: string; profile: string; }
export interface AddToCatalogResponse { receipt: Receipt | null; entries: CatalogEntry[]; skipped: string[]; warnings: string[]; }
export interface RemoveFromCatalogRequest { options: CommandOptions | null; name: string; }
export interface RemoveFromCatalogResponse { receipt: Receipt | null; }
export interface ListCatalogRequest { page_token: string; }
export interface ListCatalogResponse { entries: CatalogEntry[]; next_page_token: string; }
export interface ListServersRequest { profile: string; page_token: string; }
export interface ListServersResponse { servers: Server[]; next_page_token: string; }
export interface DisableServerRequest { options: CommandOptions | null; profile: string; name: string; }
export interface DisableServerResponse { receipt: Receipt | null; server: Server | null; }
export interface DisconnectServerRequest { options: CommandOptions | null; profile: string; name: string; }
export interface DisconnectServerResponse { receipt: Receipt | null; }
export interface ListConnectorsRequest { profile: string; }
export interface ListConnectorsResponse { connectors: Connector[]; }
export interface Connector { name: string; enabled: boolean; connected: boolean; status: string; status_reason: string; }
export interface ListToolsRequest { profile: string; server: string; refresh: boolean; page_token: string; }
export interface ListToolsResponse { tools: Tool[]; next_page_token: string; }
export interface CallToolRequest { profile: string; name: string; arguments_json: string; timeout_ms: number; session_id: string; approval_id: string; }
export interface CallToolResponse { is_error: boolean; text: string; result_json: string; }
export interface WorkRequest { hello?: Hello; slots?: number; pulse?: number; output?: RunOutput; verdict?: Verdict; }
export interface WorkResponse { welcome?: Worker; assignment?: Assignment; revocation?: Revocation; steering?: Steering; renewal?: Renewal; output_taken?: OutputTaken; verdict_taken?: VerdictTaken; }
export interface Hello { worker_id: string; name: string; offer: Offer | null; slots: number; runs: HeldRun[]; confinement: Confinement | null; process: LocalProcess | null; }
export interface LocalProcess { host: string; id: number; }
export interface Offer { profiles: string[]; kinds: TaskKind[]; programs: string[]; roots: string[]; boards: string[]; }
export interface HeldRun { run_token: string; steering_seq: number; }
export interface Assignment { run_token: string; board: string; task: Task | null; lease: Lease | null; prompt: string; attachments: Attachment[]; pulse?: number; grants: SandboxGrants | null; private_paths: string[]; }
export interface Revocation { run_token: string; reason: string; }
export interface Steering { run_token: string; seq: number; comment: Comment | null; }
export interface Renewal { pulse: number; run_tokens: string[]; }
export interface RunOutput { run_token: string; number: number; text: string; prompt: string; last: boolean; }
export interface OutputTaken { run_token: string; number: number; }
export interface Verdict { run_token: string; outcome: RunOutcome; handoff: Handoff | null; error: string; exit_code?: number; report: RunReport | null; kept_folder: KeptFolder | null; left_files: Attachment[]; }
export interface VerdictTaken { run_token: string; status: TaskStatus; }
export interface Worker { id: string; name: string; offer: Offer | null; slots: number; busy_slots: number; connected_at: string | null; confinement: Confinement | null; }
export interface ListWorkersRequest { page_token: string; }
export interface ListWorkersResponse { workers: Worker[]; next_page_token: string; }
export interface ValidateWorkflowRequest { spec: WorkflowSpec | null; for_launch: boolean; }
export interface ValidateWorkflowResponse { defects: Finding[]; warnings: Finding[]; name: string; node_count: number; parameters: Parameter[]; }
export interface RunWorkflowRequest { options: CommandOptions | null; spec: WorkflowSpec | null; origin: Origin | null; lane_key: string; }
export interface RunWorkflowResponse { receipt: Receipt | null; workflow: Workflow | null; deduped: boolean; warnings: Finding[]; }
export interface GetWorkflowRequest { workflow_id: string; }
export interface GetWorkflowResponse { workflow: Workflow | null; totals: WorkflowTotals | null; nodes: Node[]; attempts: Attempt[]; obstacles: NodeObstacle[]; result_node_id: string; seq: number; }
export interface AwaitWorkflowRequest { workflow_id: string; timeout_ms: number; }
export interface AwaitWorkflowResponse { workflow: Workflow | null; }
export interface NodeObstacle { node_id: string; obstacle: Obstacle | null; }
export interface ListWorkflowsRequest { statuses: WorkflowStatus[]; id_prefix: string; name: string; page_size: number; page_token: string; min_position: string; }
export interface ListWorkflowsResponse { workflows: WorkflowSummary[]; next_page_token: string; }
export interface GetNodeOutputRequest { workflow_id: string; node_id: string; }
export interface GetNodeOutputResponse { node: Node | null; output_json: string; }
export interface ListItemsRequest { workflow_id: string; node_id: string; page_size: number; page_token: string; }
export interface ListItemsResponse { items: Item[]; next_page_token: string; }
export interface ReleaseGateRequest { workflow_id: string; options: CommandOptions | null; node_id: string; answer: string; hold_id: number; other: boolean; }
export interface ReleaseGateResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface SteerNodeRequest { workflow_id: string; options: CommandOptions | null; node_id: string; text: string; }
export interface SteerNodeResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface Amendment { graph_json?: string; patch_json?: string; bindings: { [key: string]: string }; }
export interface GraphDiff { added: string[]; removed: string[]; changed: string[]; will_rerun: string[]; will_reset_running: string[]; unchanged: string[]; }
export interface DiffWorkflowRequest { workflow_id: string; amendment: Amendment | null; }
export interface DiffWorkflowResponse { diff: GraphDiff | null; defects: Finding[]; warnings: Finding[]; }
export interface AmendWorkflowRequest { workflow_id: string; options: CommandOptions | null; amendment: Amendment | null; }
export interface AmendWorkflowResponse { receipt: Receipt | null; workflow: Workflow | null; diff: GraphDiff | null; warnings: Finding[]; }
export interface StopWorkflowRequest { workflow_id: string; options: CommandOptions | null; }
export interface StopWorkflowResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface ResumeWorkflowRequest { workflow_id: string; options: CommandOptions | null; }
export interface ResumeWorkflowResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface DismissWorkflowRequest { workflow_id: string; options: CommandOptions | null; }
export interface DismissWorkflowResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface KillNodeRequest { workflow_id: string; options: CommandOptions | null; node_id: string; }
export interface KillNodeResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface RetryNodeRequest { workflow_id: string; options: CommandOptions | null; node_id: string; }
export interface RetryNodeResponse { receipt: Receipt | null; workflow: Workflow | null; }
export interface SubscribeRequest { subscriptions: Subscription[]; no_follow: boolean; }
export interface Subscription { stream: string; cursor?: string; after_seq?: number; }
export interface SubscribeResponse { stream: string; snapshot?: SnapshotPage; frames?: Frames; caught_up?: CaughtUp; cursor: string; }
export interface SnapshotPage { seq: number; first: boolean; last: boolean; rows: Row[]; texts: TextPiece[]; row_version: number; }
export interface TextPiece { key: string; offset: number; text: string; }
export interface Frames { records: Record[]; }
export interface CaughtUp { seq: number; }
export interface GetRequest { stream: string; at_seq?: number; }
export interface GetResponse { snapshot: SnapshotPage | null; cursor: string; }
export interface EventLine { stream: string; seq: number; time: string | null; author: Author | null; type: string; summary: string; }
export interface ListEventsRequest { stream: string; last_seq: number; limit: number; }
export interface ListEventsResponse { events: EventLine[]; }
export interface TraceRequest { stream: string; seq: number; }
export interface TraceResponse { events: EventLine[]; cut_short: string; }
export interface WatchListingsRequest { inbox: ListInboxRequest | null; sessions: ListSessionsRequest | null; boards: ListBoardsRequest | null; workflows: ListWorkflowsRequest | null; schedules: ListSchedulesRequest | null; tasks: ListTasksRequest | null; workers: ListWorkersRequest | null; servers: ListServersRequest | null; catalog: ListCatalogRequest | null; streams: SubscribeRequest | null; }
export interface WatchListingsResponse { inbox?: ListInboxResponse; sessions?: ListSessionsResponse; boards?: ListBoardsResponse; workflows?: ListWorkflowsResponse; schedules?: ListSchedulesResponse; tasks?: ListTasksResponse; workers?: ListWorkersResponse; servers?: ListServersResponse; catalog?: ListCatalogResponse; streams?: SubscribeResponse; }
export interface Methods {
  "AdminService/GetStatus": [GetStatusRequest, GetStatusResponse];
  "AdminService/GetLogTail": [GetLogTailRequest, GetLogTailResponse];
  "AdminService/Verify": [VerifyRequest, VerifyResponse];
  "AdminService/Backup": [BackupRequest, BackupResponse];
  "AdminService/Purge": [PurgeRequest, PurgeResponse];
  "AdminService/ImportRecords": [ImportRecordsRequest, ImportRecordsResponse];
  "BlobService/PutBlob": [PutBlobRequest, PutBlobResponse];
  "BlobService/GetBlob": [GetBlobRequest, GetBlobResponse];
  "BoardService/CreateBoard": [CreateBoardRequest, CreateBoardResponse];
  "BoardService/UpdateBoard": [UpdateBoardRequest, UpdateBoardResponse];
  "BoardService/GetBoard": [GetBoardRequest, GetBoardResponse];
  "BoardService/ListBoards": [ListBoardsRequest, ListBoardsResponse];
  "ConnectionService/OpenConnection": [OpenConnectionRequest, OpenConnectionResponse];
  "ConnectionService/GetConnection": [GetConnectionRequest, GetConnectionResponse];
  "ConnectionService/AnswerConnection": [AnswerConnectionRequest, AnswerConnectionResponse];
  "ConnectionService/RetryTargets": [RetryTargetsRequest, RetryTargetsResponse];
  "ConnectionService/InterruptConnection": [InterruptConnectionRequest, InterruptConnectionResponse];
  "ConnectionService/WakeConnection": [WakeConnectionRequest, WakeConnectionResponse];
  "ConnectionService/CompleteLogin": [CompleteLoginRequest, CompleteLoginResponse];
  "InboxService/ListInbox": [ListInboxRequest, ListInboxResponse];
  "InboxService/AnswerInbox": [AnswerInboxRequest, AnswerInboxResponse];
  "LibraryService/SaveGraph": [SaveGraphRequest, SaveGraphResponse];
  "LibraryService/RemoveGraph": [RemoveGraphRequest, RemoveGraphResponse];
  "LibraryService/ListGraphs": [ListGraphsRequest, ListGraphsResponse];
  "LibraryService/GetGraph": [GetGraphRequest, GetGraphResponse];
  "ScheduleService/CreateSchedule": [CreateScheduleRequest, CreateScheduleResponse];
  "ScheduleService/UpdateSchedule": [UpdateScheduleRequest, UpdateScheduleResponse];
  "ScheduleService/RunSchedule": [RunScheduleRequest, RunScheduleResponse];
  "ScheduleService/ReleaseSlot": [ReleaseSlotRequest, ReleaseSlotResponse];
  "ScheduleService/RemoveSchedule": [RemoveScheduleRequest, RemoveScheduleResponse];
  "ScheduleService/GetSchedule": [GetScheduleRequest, GetScheduleResponse];
  "ScheduleService/ListSchedules": [ListSchedulesRequest, ListSchedulesResponse];
  "SearchService/Discover": [DiscoverRequest, DiscoverResponse];
  "SearchService/Scroll": [ScrollRequest, ScrollResponse];
  "SearchService/Read": [ReadRequest, ReadResponse];
  "SearchService/Browse": [BrowseRequest, BrowseResponse];
  "SessionService/CreateSession": [CreateSessionRequest, CreateSessionResponse];
  "SessionService/SetTitle": [SetTitleRequest, SetTitleResponse];
  "SessionService/EndSession": [EndSessionRequest, EndSessionResponse];
  "SessionService/ArchiveSession": [ArchiveSessionRequest, ArchiveSessionResponse];
  "SessionService/AppendMessage": [AppendMessageRequest, AppendMessageResponse];
  "SessionService/BeginTurn": [BeginTurnRequest, BeginTurnResponse];
  "SessionService/RenewTurn": [RenewTurnRequest, RenewTurnResponse];
  "SessionService/EndTurn": [EndTurnRequest, EndTurnResponse];
  "SessionService/InterruptTurn": [InterruptTurnRequest, InterruptTurnResponse];
  "SessionService/TakeInput": [TakeInputRequest, TakeInputResponse];
  "SessionService/NoteToolProgress": [NoteToolProgressRequest, NoteToolProgressResponse];
  "SessionService/AppendReply": [AppendReplyRequest, AppendReplyResponse];
  "SessionService/FinishReply": [FinishReplyRequest, FinishReplyResponse];
  "SessionService/Ask": [AskRequest, AskResponse];
  "SessionService/RequestApproval": [RequestApprovalRequest, RequestApprovalResponse];
  "SessionService/AnswerPrompt": [AnswerPromptRequest, AnswerPromptResponse];
  "SessionService/SetTodos": [SetTodosRequest, SetTodosResponse];
  "SessionService/Rewind": [RewindRequest, RewindResponse];
  "SessionService/Compact": [CompactRequest, CompactResponse];
  "SessionService/ForkSession": [ForkSessionRequest, ForkSessionResponse];
  "SessionService/ImportSession": [ImportSessionRequest, ImportSessionResponse];
  "SessionService/Pipeline": [PipelineRequest, PipelineResponse];
  "SessionService/GetSession": [GetSessionRequest, GetSessionResponse];
  "SessionService/GetPrompt": [GetPromptRequest, GetPromptResponse];
  "SessionService/ListMessages": [ListMessagesRequest, ListMessagesResponse];
  "SessionService/ListSessions": [ListSessionsRequest, ListSessionsResponse];
  "SessionService/WatchSessions": [WatchSessionsRequest, WatchSessionsResponse];
  "SettingsService/CreateProfile": [CreateProfileRequest, CreateProfileResponse];
  "SettingsService/UpdateProfile": [UpdateProfileRequest, UpdateProfileResponse];
  "SettingsService/ListProfiles": [ListProfilesRequest, ListProfilesResponse];
  "SettingsService/CreateToken": [CreateTokenRequest, CreateTokenResponse];
  "SettingsService/RevokeToken": [RevokeTokenRequest, RevokeTokenResponse];
  "SettingsService/ListTokens": [ListTokensRequest, ListTokensResponse];
  "SettingsService/ResolveToolsets": [ResolveToolsetsRequest, ResolveToolsetsResponse];
  "SettingsService/SetConfig": [SetConfigRequest, SetConfigResponse];
  "SettingsService/PreviewConfig": [PreviewConfigRequest, PreviewConfigResponse];
  "SettingsService/ListConfig": [ListConfigRequest, ListConfigResponse];
  "TaskService/CreateTask": [CreateTaskRequest, CreateTaskResponse];
  "TaskService/UpdateTask": [UpdateTaskRequest, UpdateTaskResponse];
  "TaskService/UpdateTasks": [UpdateTasksRequest, UpdateTasksResponse];
  "TaskService/MoveTask": [MoveTaskRequest, MoveTaskResponse];
  "TaskService/SpecifyTask": [SpecifyTaskRequest, SpecifyTaskResponse];
  "TaskService/DecomposeTask": [DecomposeTaskRequest, DecomposeTaskResponse];
  "TaskService/LinkTask": [LinkTaskRequest, LinkTaskResponse];
  "TaskService/UnlinkTask": [UnlinkTaskRequest, UnlinkTaskResponse];
  "TaskService/CommentOnTask": [CommentOnTaskRequest, CommentOnTaskResponse];
  "TaskService/AttachFile": [AttachFileRequest, AttachFileResponse];
  "TaskService/DetachFile": [DetachFileRequest, DetachFileResponse];
  "TaskService/DeleteTask": [DeleteTaskRequest, DeleteTaskResponse];
  "TaskService/ClaimTask": [ClaimTaskRequest, ClaimTaskResponse];
  "TaskService/HeartbeatTask": [HeartbeatTaskRequest, HeartbeatTaskResponse];
  "TaskService/CompleteTask": [CompleteTaskRequest, CompleteTaskResponse];
  "TaskService/BlockTask": [BlockTaskRequest, BlockTaskResponse];
  "TaskService/UnblockTask": [UnblockTaskRequest, UnblockTaskResponse];
  "TaskService/RequestReview": [RequestReviewRequest, RequestReviewResponse];
  "TaskService/RequestChanges": [RequestChangesRequest, RequestChangesResponse];
  "TaskService/ImportTask": [ImportTaskRequest, ImportTaskResponse];
  "TaskService/GetTask": [GetTaskRequest, GetTaskResponse];
  "TaskService/ExplainTask": [ExplainTaskRequest, ExplainTaskResponse];
  "TaskService/ListTasks": [ListTasksRequest, ListTasksResponse];
  "TaskService/ListRuns": [ListRunsRequest, ListRunsResponse];
  "TaskService/ListComments": [ListCommentsRequest, ListCommentsResponse];
  "TaskService/ListTaskRecords": [ListTaskRecordsRequest, ListTaskRecordsResponse];
  "ToolService/AddToCatalog": [AddToCatalogRequest, AddToCatalogResponse];
  "ToolService/RemoveFromCatalog": [RemoveFromCatalogRequest, RemoveFromCatalogResponse];
  "ToolService/ListCatalog": [ListCatalogRequest, ListCatalogResponse];
  "ToolService/ListServers": [ListServersRequest, ListServersResponse];
  "ToolService/DisableServer": [DisableServerRequest, DisableServerResponse];
  "ToolService/DisconnectServer": [DisconnectServerRequest, DisconnectServerResponse];
  "ToolService/ListConnectors": [ListConnectorsRequest, ListConnectorsResponse];
  "ToolService/ListTools": [ListToolsRequest, ListToolsResponse];
  "ToolService/CallTool": [CallToolRequest, CallToolResponse];
  "WorkerService/Work": [WorkRequest, WorkResponse];
  "WorkerService/ListWorkers": [ListWorkersRequest, ListWorkersResponse];
  "WorkflowService/ValidateWorkflow": [ValidateWorkflowRequest, ValidateWorkflowResponse];
  "WorkflowService/RunWorkflow": [RunWorkflowRequest, RunWorkflowResponse];
  "WorkflowService/GetWorkflow": [GetWorkflowRequest, GetWorkflowResponse];
  "WorkflowService/AwaitWorkflow": [AwaitWorkflowRequest, AwaitWorkflowResponse];
  "WorkflowService/ListWorkflows": [ListWorkflowsRequest, ListWorkflowsResponse];
  "WorkflowService/GetNodeOutput": [GetNodeOutputRequest, GetNodeOutputResponse];
  "WorkflowService/ListItems": [ListItemsRequest, ListItemsResponse];
  "WorkflowService/ReleaseGate": [ReleaseGateRequest, ReleaseGateResponse];
  "WorkflowService/SteerNode": [SteerNodeRequest, SteerNodeResponse];
  "WorkflowService/DiffWorkflow": [DiffWorkflowRequest, DiffWorkflowResponse];
  "WorkflowService/AmendWorkflow": [AmendWorkflowRequest, AmendWorkflowResponse];
  "WorkflowService/StopWorkflow": [StopWorkflowRequest, StopWorkflowResponse];
  "WorkflowService/ResumeWorkflow": [ResumeWorkflowRequest, ResumeWorkflowResponse];
  "WorkflowService/DismissWorkflow": [DismissWorkflowRequest, DismissWorkflowResponse];
  "WorkflowService/KillNode": [KillNodeRequest, KillNodeResponse];
  "WorkflowService/RetryNode": [RetryNodeRequest, RetryNodeResponse];
  "StreamService/Subscribe": [SubscribeRequest, SubscribeResponse];
  "StreamService/Get": [GetRequest, GetResponse];
  "StreamService/ListEvents": [ListEventsRequest, ListEventsResponse];
  "StreamService/Trace": [TraceRequest, TraceResponse];
  "StreamService/WatchListings": [WatchListingsRequest, WatchListingsResponse];
}

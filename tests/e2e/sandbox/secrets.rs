//! The values that a command is given stay out of the log.

use super::*;
use crate::helpers::{files, holds};

#[tokio::test]
async fn a_value_that_was_passed_through_is_masked_under_its_name_wherever_it_would_be_stored() {
    let mut gateway = Gateway::started();
    gateway.environment.extend([("DATABASE_URL", DATABASE_URL.into()), ("STAGE", "production".into())]);
    let script = r#"case $(head -1) in
        *print) env | tee settings.txt;;
        *fail) echo "cannot reach $DATABASE_URL" >&2; exit 1;;
    esac"#;
    let _worker = gateway.worker(&["--unmask", "STAGE"], script);
    let id = gateway.task("print", &[]);
    let printed = gateway.run(&["task", "wait", &id]);
    assert!(gateway.run(&["task", "show", &id]).contains("masked in the attached settings.txt"));
    for line in ["DATABASE_URL=[secret:DATABASE_URL]", "STAGE=production", "PATH=/"] {
        assert!(printed.lines().any(|own| own.starts_with(line)), "{line} is not in: {printed}");
    }
    let failed = gateway.reaches(&gateway.task("fail", &["--max-attempts", "1"]), "blocked").await;
    assert_eq!(failed["last_error"], "it exited with 1: cannot reach [secret:DATABASE_URL]");
    assert!(gateway.json(&["session", "search", "hunter2hunter2"]).is_empty());
    gateway.run(&["backup", "home/backup"]);
    let workspaces = gateway.home.join("workspaces");
    for (path, content) in files(gateway.dumped_home()) {
        assert!(path.starts_with(&workspaces) || !holds(&content, "hunter2"), "{}", path.display());
    }
}

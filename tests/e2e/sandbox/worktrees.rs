//! Git in a task's worktree.

use super::*;

#[test]
fn an_agent_commits_in_its_worktree_and_can_touch_no_other_branch_nor_any_hook() {
    for kernel in [Kernel::Namespaces, Kernel::LandlockAlone] {
        host::on(User::Ordinary, kernel, async |mut gateway| {
            create_user_files(&gateway);
            gateway.start();
            let commands = [
                "echo new > file && git add file && git commit -q -m second",
                "git update-ref refs/heads/main HEAD",
                "git config core.hooksPath .",
                "echo > $(git rev-parse --git-common-dir)/hooks/post-commit",
            ];
            let model = Model::start();
            model.will(commands.map(|command| call("terminal", json!({"command": command}))));
            model.will([say("Committed.")]);
            let _agent = start_agent(&gateway, &model, &[]);
            let id =
                gateway.task("commit", &["--worktree", gateway.scratch().join("project").to_str().unwrap()]);
            if kernel == Kernel::LandlockAlone {
                for _ in commands {
                    until(async || !gateway.json(&["inbox"]).is_empty()).await;
                    let item = gateway.json(&["inbox"]).remove(0);
                    assert!(item["approval"]["description"].to_string().contains("Landlock cannot keep"));
                    gateway.run(&["answer", item["id"].as_str().unwrap(), "once"]);
                }
            }
            gateway.reaches(&id, "done").await;
            assert_eq!(model.outcomes(), ["ok", "command_failed", "command_failed", "command_failed"]);
            let subject =
                |branch: &str| shell(&gateway, &format!("git -C project log -1 --format=%s {branch}"));
            assert_eq!([subject("main"), subject(&format!("wt/{id}"))], ["first", "second"]);
        });
    }
}

#[test]
fn a_strict_command_cannot_spoil_the_history_or_the_branches_beside_its_own() {
    host::on(User::Ordinary, Kernel::Namespaces, async |mut gateway| {
        create_user_files(&gateway);
        gateway.start();
        let script = "git commit -q --allow-empty -m second; git update-ref refs/heads/main HEAD
            git reset -q --hard main; rm -rf $(git rev-parse --git-common-dir)/objects/*; true";
        let _worker = gateway.worker(&["--sandbox", "strict", "--root", "project"], script);
        let project = gateway.scratch().join("project");
        let flags = ["--worktree", project.to_str().unwrap(), "--branch", "beside"];
        gateway.reaches(&gateway.task("spoil", &flags), "done").await;
        assert_eq!(shell(&gateway, "git -C project log --format=%s main"), "first");
    });
}

#[test]
fn a_strict_command_rebases_and_cherry_picks_and_loses_nothing_to_a_gc_inside_or_out() {
    for user in [User::Root, User::Ordinary] {
        host::on(user, Kernel::Namespaces, async |mut gateway| {
            create_user_files(&gateway);
            shell(
                &gateway,
                "cd project
                for name in base picked; do
                    git switch -qc $name main; touch $name; git add .
                    git commit -qm $name --author 'Other <other@example.org>'
                done
                git switch -q main",
            );
            gateway.start();
            let script =
                "set -e; git commit -q --allow-empty -m own; git rebase -q base; git cherry-pick picked
                git pack-refs --all || true
                touch waiting; until [ -e packed ]; do sleep 0.1; done
                git log -1 --format=%s";
            let _worker = gateway.worker(&["--sandbox", "strict", "--root", "project"], script);
            let project = gateway.scratch().join("project");
            let id = gateway.task("rebase", &["--worktree", project.to_str().unwrap()]);
            let worktree = "$(git -C project worktree list | tail -1 | cut -d' ' -f1)";
            until(async || !shell(&gateway, &format!("ls {worktree}/waiting || true")).is_empty()).await;
            shell(&gateway, &format!("git -C project pack-refs --all; touch {worktree}/packed"));
            assert_eq!(gateway.run(&["task", "wait", &id]).lines().last(), Some("picked"));
            let history = shell(&gateway, &format!("git -C project log --format=%s:%an wt/{id}"));
            assert_eq!(history, "picked:Other\nown:Tester\nbase:Other\nfirst:Tester");
        });
    }
}

#[tokio::test]
async fn a_branch_that_only_the_remote_has_is_checked_out_with_its_own_code() {
    let gateway = Gateway::started();
    create_user_files(&gateway);
    shell(
        &gateway,
        "cd project; git switch -qc feature; git commit -q --allow-empty -m theirs; git switch -q main
        cd ..; git clone -q project clone",
    );
    let _worker = gateway.worker(&["--root", "clone"], "git log -1 --format=%s");
    let clone = gateway.scratch().join("clone");
    let id = gateway.task("look", &["--worktree", clone.to_str().unwrap(), "--branch", "feature"]);
    assert_eq!(gateway.run(&["task", "wait", &id]), "theirs");
}

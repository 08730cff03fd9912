//! Matches a shell command against the rules of the `allow` setting, which name the commands that need no
//! approval.

/// With any of these, what runs or where it writes cannot be read off the first words.
const SHELL_SYNTAX: [char; 8] = ['$', '`', '<', '>', '(', ')', '\\', '{'];

pub fn allow_everything(rules: &[String]) -> bool {
    rules.iter().any(|rule| rule.trim() == "*")
}

/// Whether the command needs no approval. Each command of a list or pipeline must begin with the words of a
/// rule. Quotes are ignored, which can only split the text in more places than the shell does.
pub fn allow(rules: &[String], command: &str) -> bool {
    if allow_everything(rules) {
        return true;
    }
    // This one redirection writes no file.
    let command = format!("{command} ").replace(" 2>&1 ", " ");
    if rules.is_empty() || command.contains(SHELL_SYNTAX) {
        return false;
    }
    let mut parts = command.split([';', '&', '|', '\n']).map(words);
    parts.all(|part| part.is_empty() || rules.iter().any(|rule| part.starts_with(&words(rule))))
}

fn words(text: &str) -> Vec<&str> {
    text.split([' ', '\t']).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_covers_whole_words_and_no_command_that_is_attached_to_them() {
        let allows = |command: &&str| super::allow(&["git status".into(), "ls".into()], command);
        assert!(["ls", "git  status -s", "ls -l 2>&1 | ls && git status;"].iter().all(allows));
        let refused = [
            "lsof",
            "git push",
            "ls; rm x",
            "ls\nrm x",
            "ls & rm x",
            "ls $(rm x)",
            "ls `rm x`",
            "ls > x",
            "X=1 ls",
            "ls() { rm x; }",
            "ls 2>&1x",
            "ls\u{a0}x",
            "ls\rx",
        ];
        assert_eq!(refused.into_iter().find(allows), None);
    }
}

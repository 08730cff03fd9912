//! Which commands need no approval.

/// With any of these, what runs or where it writes cannot be read off the first words.
const OPAQUE: [char; 8] = ['$', '`', '<', '>', '(', ')', '\\', '{'];

pub fn allow_everything(rules: &[String]) -> bool {
    rules.iter().any(|rule| rule.trim() == "*")
}

/// Each command of a list or pipeline must begin with the words of a rule. Quotes are not heeded, which
/// can only split it more often than the shell does.
pub fn allow(rules: &[String], command: &str) -> bool {
    let words = |text: &str| {
        Vec::from_iter(text.split([' ', '\t']).filter(|word| !word.is_empty()).map(str::to_owned))
    };
    let command = format!("{command} ").replace(" 2>&1 ", " ");
    let is_allowed =
        |part: &str| words(part).is_empty() || rules.iter().any(|rule| words(part).starts_with(&words(rule)));
    allow_everything(rules)
        || (!rules.is_empty()
            && !command.contains(OPAQUE)
            && command.split([';', '&', '|', '\n']).all(is_allowed))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_covers_whole_words_and_nothing_that_rides_along() {
        let allows = |command: &&str| super::allow(&["git status".into(), "ls".into()], command);
        assert!(["ls", "git  status -s", "ls -l 2>&1 | ls && git status;"].iter().all(allows));
        let riders = [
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
        assert_eq!(riders.into_iter().find(allows), None);
    }
}

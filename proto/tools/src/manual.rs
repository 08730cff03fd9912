//! The manual, built in, in parts that a model can take.

use runstead_proto::{limits::KIB, prefix};

const PART_BYTES: usize = 32 * KIB;

macro_rules! pages {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../../docs/", $name, ".md")))),*]
    };
}

const PAGES: &[(&str, &str)] = pages! {
    "agent" "api" "architecture" "boards" "compatibility" "connections" "graphs" "http" "import-export" "limits" "mcp"
    "operations" "performance" "protocol" "python" "sandbox" "schedules" "search" "sessions" "surfaces" "tools" "workers"
    "workflows"
};

pub struct Part {
    pub uri: String,
    pub title: String,
    pub text: &'static str,
}

fn parts_of((name, page): (&'static str, &'static str)) -> Vec<Part> {
    let (heading, mut rest, mut parts) =
        (page.lines().next().unwrap_or_default().trim_start_matches("# "), page, Vec::new());
    while !rest.is_empty() {
        let most = prefix(rest, PART_BYTES);
        let end = most.rfind("\n#").filter(|_| most.len() < rest.len()).map_or(most.len(), |end| end + 1);
        let (place, number) = match parts.len() + 1 {
            1 => Default::default(),
            number => (format!("/{number}"), format!(", part {number}")),
        };
        parts.push(Part {
            uri: format!("runstead://manual/{name}{place}"),
            title: format!("{heading}{number}"),
            text: &rest[..end],
        });
        rest = &rest[end..];
    }
    parts
}

pub fn parts() -> impl Iterator<Item = Part> {
    PAGES.iter().copied().flat_map(parts_of)
}

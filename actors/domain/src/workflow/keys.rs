//! The keys of a workflow's cold rows, which are stored beside its log and read only when they are needed.
//! A NUL ends a node's id within a key, which is safe because no id has one.

/// The JSON of a node's output, unless it has items.
pub(super) fn output(node_id: &str) -> Vec<u8> {
    [b"o", node_id.as_bytes()].concat()
}

/// The part of a node's prompts that has its inputs.
pub(super) fn inputs(node_id: &str) -> Vec<u8> {
    [b"n", node_id.as_bytes()].concat()
}

/// The prefix of a node's `Item` rows, which follow it by position. Rows past the node's count of items are
/// left over from an earlier opening of the node.
pub fn items(node_id: &str) -> Vec<u8> {
    [b"i", node_id.as_bytes(), b"\0"].concat()
}

pub(super) fn item(node_id: &str, position: u32) -> Vec<u8> {
    [&items(node_id), &position.to_be_bytes()[..]].concat()
}

/// The position of the item that was the `arrival`th to succeed, counting from 1.
pub(super) fn arrival(node_id: &str, arrival: u32) -> Vec<u8> {
    [b"a", node_id.as_bytes(), b"\0", &arrival.to_be_bytes()].concat()
}

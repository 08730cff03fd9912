//! A run's cold rows. No node's id holds a NUL.

/// The JSON of a node's output, unless it has items.
pub(super) fn output(node_id: &str) -> Vec<u8> {
    [b"o", node_id.as_bytes()].concat()
}

/// The part of a node's prompts that has its inputs.
pub(super) fn inputs(node_id: &str) -> Vec<u8> {
    [b"n", node_id.as_bytes()].concat()
}

/// By position: an `Item`. Rows past the node's count of items are left from an earlier fan-out.
pub fn items(node_id: &str) -> Vec<u8> {
    [b"i", node_id.as_bytes(), b"\0"].concat()
}

pub(super) fn item(node_id: &str, position: u32) -> Vec<u8> {
    [&items(node_id), &position.to_be_bytes()[..]].concat()
}

/// The position of the item with this `arrival`.
pub(super) fn arrival(node_id: &str, arrival: u32) -> Vec<u8> {
    [b"a", node_id.as_bytes(), b"\0", &arrival.to_be_bytes()].concat()
}

//! The tensors that the `data.pkl` of a `.pt` file describes.

use serde::Serialize;

use crate::error::{Result, within};
use crate::pickle::{Node, Pickle};

const MAX_DEPTH: usize = 8;
/// Shared values can make a small file look like a vast tree.
const MAX_VISITS: usize = 1 << 20;
const MAX_AXES: usize = 32;
const MAX_NAME: usize = 200;

#[derive(Debug, Serialize)]
pub struct Saved {
    /// The keys and indexes that lead to it, joined by dots.
    pub name: String,
    /// Such as "HalfStorage" or "float8_e4m3fn".
    pub dtype: String,
    pub storage: String,
    pub offset: i64,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Contents {
    pub tensors: Vec<Saved>,
    /// The names of those that are sparse, quantized or without storage.
    pub skipped: Vec<String>,
}

pub fn parse(bytes: &[u8]) -> Result<Contents> {
    let pickle = Pickle::decode_describing_calls(bytes)?;
    let mut found = Contents::default();
    visit(pickle.root(), "", 0, &mut 0, &mut found)?;
    Ok(found)
}

fn text(node: Node) -> String {
    let bytes = node.text().unwrap_or_default();
    let last_line =
        bytes[..bytes.len().min(MAX_NAME)].rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    node.integer()
        .map_or_else(|| String::from_utf8_lossy(last_line).into_owned(), |number| number.to_string())
}

fn visit(node: Node, name: &str, depth: usize, visits: &mut usize, found: &mut Contents) -> Result<()> {
    *visits = within("the number of values in a .pt file", *visits as u64 + 1, MAX_VISITS)?;
    if depth > MAX_DEPTH {
        return Ok(());
    }
    let first: Vec<_> = node.items().take(3).collect();
    if let [function, arguments] = first[..]
        && text(function).starts_with("_rebuild_")
    {
        match rebuilt(function, arguments, name, 0) {
            Some(saved) => found.tensors.push(saved),
            None => found.skipped.push(name.into()),
        }
        return Ok(());
    }
    let items = node.items().enumerate().map(|(index, item)| (index.to_string(), item));
    for (key, value) in node.pairs().map(|(key, value)| (text(key), value)).chain(items) {
        let path = if name.is_empty() { key } else { format!("{name}.{key}") };
        visit(value, &path, depth + 1, visits, found)?;
    }
    Ok(())
}

fn rebuilt(function: Node, arguments: Node, name: &str, wrappers: usize) -> Option<Saved> {
    let (function, arguments): (_, Vec<_>) = (text(function), arguments.items().take(8).collect());
    let numbers = |at: usize| {
        arguments.get(at)?.items().take(MAX_AXES + 1).map(Node::integer).collect::<Option<Vec<_>>>()
    };
    match function.as_str() {
        _ if wrappers > 2 => None,
        "_rebuild_parameter" | "_rebuild_parameter_with_state" => {
            let mut call = arguments.first()?.items();
            rebuilt(call.next()?, call.next()?, name, wrappers + 1)
        }
        "_rebuild_from_type_v2" => rebuilt(*arguments.first()?, *arguments.get(2)?, name, wrappers + 1),
        // A seventh argument of v2 flags a lazy conjugate or negation, so the stored values are not the tensor's.
        "_rebuild_tensor_v2" if arguments.len() > 6 => None,
        "_rebuild_tensor_v2" | "_rebuild_tensor_v3" | "_rebuild_npu_tensor" => {
            let storage: Vec<_> = arguments.first()?.items().take(3).collect();
            Some(Saved {
                name: name.into(),
                dtype: text(*if function.ends_with("v3") { arguments.get(6)? } else { storage.get(1)? }),
                storage: text(*storage.get(2)?),
                offset: arguments.get(1)?.integer()?,
                shape: numbers(2)?,
                strides: numbers(3)?,
            })
        }
        _ => None,
    }
}

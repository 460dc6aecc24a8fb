//! Python's pickle format, read as plain data. Nothing is ever imported or called.
//!
//! Values are indexes into one arena, so a shared value is never copied, and nothing here recurses.

use crate::error::{Error, Result, within};

pub const MAX_SIZE: usize = 256 << 20;
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 1 << 25;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float,
    Text {
        start: u32,
        end: u32,
    },
    /// A list or a tuple.
    List(u32),
    /// Its items are keys and values in turn.
    Dict(u32),
    /// What would be called and its arguments, then the keys and values that would be put into the result.
    Call(u32),
}

#[derive(Clone, Copy, Default)]
struct Container {
    start: u32,
    len: u32,
    capacity: u32,
}

#[derive(Default)]
pub struct Pickle<'a> {
    bytes: &'a [u8],
    containers: Vec<Container>,
    items: Vec<Value>,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Value>,
    position: usize,
    describes_calls: bool,
}

fn corrupt(what: &str) -> Error {
    Error::Corrupt(format!("the pickle is damaged: {what}"))
}

impl<'a> Pickle<'a> {
    /// Refuses every opcode that would import or call something.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        Self::decode_with(bytes, false)
    }

    /// An import becomes a text whose last line is its name, and a call the list of that text and its arguments.
    pub fn decode_describing_calls(bytes: &'a [u8]) -> Result<Self> {
        Self::decode_with(bytes, true)
    }

    fn decode_with(bytes: &'a [u8], describes_calls: bool) -> Result<Self> {
        within("the size of a pickle", bytes.len() as u64, MAX_SIZE)?;
        let mut pickle = Self {
            bytes,
            describes_calls,
            items: Vec::with_capacity(bytes.len() / 2 % MAX_VALUES),
            ..Self::default()
        };
        loop {
            match pickle.take::<1>()? {
                [b'.'] if pickle.stack.len() == 1 => return Ok(pickle),
                [b'.'] => return Err(corrupt("it does not end with one value")),
                [opcode] => pickle.run(opcode)?,
            }
        }
    }

    pub fn root(&self) -> Node<'_> {
        Node { pickle: self, value: self.stack[0] }
    }

    #[inline]
    fn skip(&mut self, count: usize) -> Result<&'a [u8]> {
        let end = self.position.saturating_add(count);
        let Some(bytes) = self.bytes.get(self.position..end) else {
            return Err(Error::Cut {
                what: "the pickle",
                needed: end as u64,
                found: self.bytes.len() as u64,
            });
        };
        self.position = end;
        Ok(bytes)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.skip(N)?.try_into().expect("skip returns N bytes"))
    }

    /// A little-endian operand of one byte or of four.
    #[inline]
    fn operand(&mut self, is_short: bool) -> Result<usize> {
        Ok(if is_short { self.take::<1>()?[0].into() } else { u32::from_le_bytes(self.take()?) as usize })
    }

    #[inline]
    fn run(&mut self, opcode: u8) -> Result<()> {
        let value = match opcode {
            b'h' | b'j' => {
                let index = self.operand(opcode == b'h')?;
                *self.memo.get(index).ok_or_else(|| corrupt("it refers to a value that it does not hold"))?
            }
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            b'K' => Value::Int(self.take::<1>()?[0].into()),
            b'M' => Value::Int(u16::from_le_bytes(self.take()?).into()),
            b'J' => Value::Int(i32::from_le_bytes(self.take()?).into()),
            0x8a => self.long()?,
            b'G' => self.skip(8).map(|_| Value::Float)?,
            b'X' | 0x8c => {
                let length = self.operand(opcode == 0x8c)?;
                self.skip(length)?;
                Value::Text { start: (self.position - length) as u32, end: self.position as u32 }
            }
            b']' | b')' => Value::List(self.new_container()?),
            b'}' => Value::Dict(self.new_container()?),
            b't' | 0x85..=0x87 => {
                let from =
                    if opcode == b't' { self.pop_mark()? } else { self.below(usize::from(opcode) - 0x84)? };
                let tuple = self.new_container()?;
                self.fill(tuple, from)?;
                Value::List(tuple)
            }
            b'c' if self.describes_calls => self.import()?,
            0x93 if self.describes_calls => {
                let at = self.below(2)?;
                let name = self.stack[at + 1];
                self.stack.truncate(at);
                name
            }
            b'R' | 0x81 if self.describes_calls => self.call(2)?,
            0x92 if self.describes_calls => self.call(3)?,
            // Bytes, long numbers and sets hold no tensor that has a name.
            b'B' | b'C' | 0x8b if self.describes_calls => {
                let length = self.operand(opcode == b'C')?;
                self.skip(length).map(|_| Value::None)?
            }
            0x8e | 0x96 if self.describes_calls => {
                let length = u64::from_le_bytes(self.take()?).try_into().unwrap_or(usize::MAX);
                self.skip(length).map(|_| Value::None)?
            }
            0x8f if self.describes_calls => Value::None,
            0x91 if self.describes_calls => self.drop_to_mark().map(|()| Value::None)?,
            _ => return self.run_without_result(opcode),
        };
        self.stack.push(value);
        within("the number of values in a pickle", self.stack.len() as u64, MAX_VALUES).map(drop)
    }

    #[inline]
    fn run_without_result(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            b'(' => {
                self.marks.push(self.stack.len());
                within("the nesting of a pickle", self.marks.len() as u64, MAX_DEPTH).map(drop)
            }
            b'e' | b'u' => self.pop_mark().and_then(|from| self.append(from, opcode == b'u')),
            b'a' => self.below(1).and_then(|from| self.append(from, false)),
            b's' => self.below(2).and_then(|from| self.append(from, true)),
            b'q' | b'r' => self.operand(opcode == b'q').and_then(|index| self.remember(index)),
            0x94 => self.remember(self.memo.len()),
            // A persistent id stands for itself, and an object's state is dropped.
            b'Q' if self.describes_calls => Ok(()),
            b'b' if self.describes_calls => self.below(2).map(|at| self.stack.truncate(at + 1)),
            b'0' if self.describes_calls => self.below(1).map(|at| self.stack.truncate(at)),
            b'1' | 0x90 if self.describes_calls => self.drop_to_mark(),
            0x80 => self.skip(1).map(drop),
            0x95 => self.skip(8).map(drop),
            _ => Err(Error::Corrupt(format!("the pickle holds more than plain data (opcode {opcode:#04x})"))),
        }
    }

    fn import(&mut self) -> Result<Value> {
        let start = self.position;
        let length = memchr::memchr_iter(b'\n', &self.bytes[start..])
            .nth(1)
            .ok_or_else(|| corrupt("a name has no end"))?;
        self.skip(length + 1)?;
        Ok(Value::Text { start: start as u32, end: (start + length) as u32 })
    }

    /// Of its operands, any keyword arguments are dropped.
    fn call(&mut self, operands: usize) -> Result<Value> {
        let (from, index) = (self.below(operands)?, self.new_container()?);
        self.stack.truncate(from + 2);
        self.fill(index, from)?;
        Ok(Value::Call(index))
    }

    fn long(&mut self) -> Result<Value> {
        let length = self.operand(true)?;
        let digits = self.skip(length)?;
        let sign = if digits.last().is_some_and(|byte| byte & 0x80 != 0) { 0xff } else { 0 };
        let mut bytes = [sign; 8];
        bytes.iter_mut().zip(digits).for_each(|(byte, digit)| *byte = *digit);
        Ok(if length > 8 { Value::None } else { Value::Int(i64::from_le_bytes(bytes)) })
    }

    fn remember(&mut self, index: usize) -> Result<()> {
        let top = self.stack[self.below(1)?];
        let is_next = index == self.memo.len() && index < MAX_VALUES;
        match self.memo.get_mut(index) {
            Some(known) => *known = top,
            None if is_next => self.memo.push(top),
            None => return Err(corrupt("its shared values are not numbered in order")),
        }
        Ok(())
    }

    fn below(&self, count: usize) -> Result<usize> {
        self.stack.len().checked_sub(count).ok_or_else(|| corrupt("an opcode lacks its values"))
    }

    fn pop_mark(&mut self) -> Result<usize> {
        self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or_else(|| corrupt("a mark is missing"))
    }

    fn drop_to_mark(&mut self) -> Result<()> {
        self.pop_mark().map(|from| self.stack.truncate(from))
    }

    fn new_container(&mut self) -> Result<u32> {
        let index = within("the number of values in a pickle", self.containers.len() as u64, MAX_VALUES)?;
        self.containers.push(Container::default());
        Ok(index as u32)
    }

    fn append(&mut self, from: usize, are_pairs: bool) -> Result<()> {
        match from.checked_sub(1).map(|below| self.stack[below]) {
            Some(Value::List(index)) if !are_pairs => self.fill(index, from),
            Some(Value::Dict(index) | Value::Call(index))
                if are_pairs && (self.stack.len() - from).is_multiple_of(2) =>
            {
                self.fill(index, from)
            }
            Some(Value::Call(_)) if !are_pairs => {
                self.stack.truncate(from);
                Ok(())
            }
            _ => Err(corrupt("items do not fit their container")),
        }
    }

    /// Moves the top of the stack into a container.
    fn fill(&mut self, index: u32, from: usize) -> Result<()> {
        let Container { mut start, len, mut capacity } = self.containers[index as usize];
        let added = &self.stack[from..];
        let needed = len + added.len() as u32;
        if needed > capacity {
            // Most containers are filled once. The others double, so that moving them stays linear.
            capacity = if len == 0 { needed } else { 2 * needed };
            let end = self.items.len() as u64 + u64::from(capacity);
            let end = within("the number of values in a pickle", end, MAX_VALUES)?;
            self.items.extend_from_within(start as usize..(start + len) as usize);
            self.items.extend_from_slice(added);
            self.items.resize(end, Value::None);
            start = end as u32 - capacity;
        } else {
            self.items[(start + len) as usize..][..added.len()].copy_from_slice(added);
        }
        self.containers[index as usize] = Container { start, len: needed, capacity };
        self.stack.truncate(from);
        Ok(())
    }
}

/// A value of a pickle. A container may hold itself, so a reader must bound its own depth.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pickle: &'a Pickle<'a>,
    value: Value,
}

impl<'a> Node<'a> {
    pub fn integer(self) -> Option<i64> {
        match self.value {
            Value::Int(number) => Some(number),
            Value::Bool(flag) => Some(flag.into()),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a [u8]> {
        match self.value {
            Value::Text { start, end } => Some(&self.pickle.bytes[start as usize..end as usize]),
            _ => None,
        }
    }

    fn contents(self, index: u32) -> &'a [Value] {
        let Container { start, len, .. } = self.pickle.containers[index as usize];
        &self.pickle.items[start as usize..][..len as usize]
    }

    /// Empty unless this is a list, a tuple or a call.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let values = match self.value {
            Value::List(index) => self.contents(index),
            Value::Call(index) => &self.contents(index)[..2],
            _ => &[],
        };
        values.iter().map(move |&value| Self { value, ..self })
    }

    /// Empty unless this is a dict, or a call that makes one.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let values = match self.value {
            Value::Dict(index) => self.contents(index),
            Value::Call(index) => &self.contents(index)[2..],
            _ => &[],
        };
        values
            .chunks_exact(2)
            .map(move |pair| (Self { value: pair[0], ..self }, Self { value: pair[1], ..self }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_grows_in_parts_keeps_its_order_and_may_hold_itself() {
        let pickle = Pickle::decode(b"\x80\x02]q\x00K\x01a(J\xfe\xff\xff\xff\x8a\x01\x80eh\x00a.").unwrap();
        let numbers: Vec<_> = pickle.root().items().map(Node::integer).collect();
        assert_eq!(numbers, [Some(1), Some(-2), Some(-128), None]);
        assert_eq!(pickle.root().items().last().unwrap().items().count(), 4);
    }

    #[test]
    fn an_import_and_deep_nesting_are_refused() {
        let message = |bytes: &[u8]| Pickle::decode(bytes).err().unwrap().to_string();
        assert!(message(b"\x80\x02cos\nsystem\n.").contains("more than plain data"));
        assert!(message(&b"](".repeat(100)).contains("past the limit of 64"));
    }
}

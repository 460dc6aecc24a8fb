//! `Header`, `BlockStage` and `DumpParams` as Python classes.

use pyo3::prelude::*;
use pyo3::types::PyType;

use super::bytes;
use crate::layout;

macro_rules! record {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = $default:expr),* $(,)? }) => {
        $(#[$doc])*
        #[pyclass(module = "gedump", eq, get_all, set_all)]
        #[derive(PartialEq)]
        struct $name {
            $($field: $type),*
        }

        #[pymethods]
        impl $name {
            #[new]
            #[pyo3(signature = ($($field = $default),*))]
            #[allow(clippy::too_many_arguments)]
            fn new($($field: $type),*) -> Self {
                Self { $($field),* }
            }

            #[staticmethod]
            fn from_bytes(data: &Bound<'_, PyAny>) -> PyResult<Self> {
                let layout::$name { $($field),* } = layout::$name::from_bytes(bytes::readable(data)?.as_slice()?)?;
                Ok(Self { $($field),* })
            }

            fn to_bytes(&self) -> Vec<u8> {
                layout::$name { $($field: self.$field.clone()),* }.to_bytes()
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, ($($type,)*)) {
                (py.get_type::<Self>(), ($(self.$field.clone(),)*))
            }

            fn __repr__(&self) -> String {
                let fields = [$(format!("{}={:?}", stringify!($field), self.$field)),*];
                format!("{}({})", stringify!($name), fields.join(", "))
            }
        }
    };
}

record! {
    /// The start of an MC2 exception region: 40 bytes, and 8 for each `exec_times` slot.
    Header {
        header_magic: i32 = layout::MAGIC,
        major_version: i32 = 0,
        minor_version: i32 = 0,
        patch_version: i32 = 0,
        op_type: i32 = 0,
        stage_num: i32 = 0,
        tiling_data_size: u32 = 0,
        num_blocks: u32 = 0,
        dump_count: u64 = 0,
        exec_times: Vec<u64> = vec![0],
    }
}

record! {
    /// One core's current stage, and the cycle at which it last entered each stage.
    BlockStage { current_stage: u64 = 0, stage_cycle: Vec<u64> = Vec::new() }
}

record! {
    /// A registered region: `block_count` blocks of `block_len` bytes, `src_stride` apart.
    DumpParams { dump_addr: u64 = 0, block_count: u64 = 0, block_len: u64 = 0, src_stride: u64 = 0 }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Header>()?;
    module.add_class::<BlockStage>()?;
    module.add_class::<DumpParams>()
}

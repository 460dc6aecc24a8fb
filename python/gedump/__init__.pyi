from ._core import (
    BlockStage as BlockStage,
    DumpParams as DumpParams,
    ExceptionDump as ExceptionDump,
    Header as Header,
    __version__ as __version__,
    collect as collect,
    gather as gather,
)
from .api.analysis import analyze as analyze
from .api.comparison import compare as compare
from .api.conversion import Converted as Converted, convert as convert
from .api.describe import describe as describe
from .api.job import Job as Job, Operator as Operator, load as load
from .comparison.tensors import ComparedTensor as ComparedTensor, Unmatched as Unmatched
from .errors import (
    ConfigError as ConfigError,
    DeviceError as DeviceError,
    FormatError as FormatError,
    GedumpError as GedumpError,
    Status as Status,
    StatusError as StatusError,
)
from .formats.arrays.array_file import ArrayFile as ArrayFile
from .formats.cann.operator_dump import OperatorDump as OperatorDump
from .formats.cann.statistics_csv import StatisticsDump as StatisticsDump
from .formats.logs.log_file import LogFile as LogFile
from .formats.mc2.packed import PackedDump as PackedDump
from .formats.mc2.window import WindowDump as WindowDump
from .job.opening import open as open
from .recording.checking.checking import check as check
from .recording.config.dump_config import DumpConfig as DumpConfig
from .recording.manager.facade import ModelDumpManager as ModelDumpManager
from .recording.manager.profiling import ProfilingRecord as ProfilingRecord
from .recording.onnx.capture import Captured as Captured, capture as capture
from .recording.pytorch.cann_dump import cann_dump as cann_dump
from .recording.pytorch.watching import watch as watch
from .recording.runtime.acl import AclRuntime as AclRuntime
from .recording.runtime.host import HostRuntime as HostRuntime
from .recording.runtime.launch_records import (
    ArgsContext as ArgsContext,
    FuncContext as FuncContext,
    LaunchContext as LaunchContext,
    OpMemInfo as OpMemInfo,
    StreamInfo as StreamInfo,
)
from .recording.runtime.launches import LaunchManager as LaunchManager
from .recording.runtime.protocol import Runtime as Runtime, TaskFailure as TaskFailure
from .recording.runtime.records import (
    ModelDumpInfo as ModelDumpInfo,
    Om2L0ArgKind as Om2L0ArgKind,
    Om2L0ArgSlotInfo as Om2L0ArgSlotInfo,
    Om2L0TaskRawInfo as Om2L0TaskRawInfo,
    Om2TaskInfo as Om2TaskInfo,
    Om2TaskIoEntry as Om2TaskIoEntry,
    Om2Tensor as Om2Tensor,
    OpDescInfo as OpDescInfo,
    OpDescInfoId as OpDescInfoId,
)
from .recording.tensor_data import (
    Placement as Placement,
    TensorData as TensorData,
    TensorOperation as TensorOperation,
)
from .records.base import Problem as Problem
from .records.tensor import Tensor as Tensor
from .report.comparison.results import Comparison as Comparison, Divergence as Divergence
from .report.html.pages import html_page as html_page
from .report.results import (
    Citation as Citation,
    Conclusion as Conclusion,
    ExceptionReport as ExceptionReport,
    Failure as Failure,
    Findings as Findings,
    Incident as Incident,
    Numeric as Numeric,
    Rank as Rank,
    RankStep as RankStep,
)
from .report.show.codes import explain as explain
from .report.trace import trace_json as trace_json
from .translation import language as language

"""The messages that mean something, by kind. Patterns are matched against lower-case text.

A match only says what was printed. The rules decide what it proves.
"""

_CU_FAILED = r".{0,200}(?:fail|error)"
_NO_MEMORY = r"(?:out of memory|cannot allocate memory)"
_SHMGET = r"shmget(?:\(.{0,80}\))?(?: for .{1,80})?"
_VALUES = r"(?:results?|values|elements|entries|cells)"
_ARE_BAD = r"(?:differ|(?:are |is |were )?(?:wrong|incorrect|stale|corrupt|garbage))"

#: UCX asks for huge pages (flag 0x800) first, and takes ordinary ones if it may not have them.
HUGE_PAGES_REFUSED = (
    r"shmget\(size=\d+ flags=0x[89a-f]\w\w\).{0,80} failed: operation not permitted"
)

#: Messages that report a failure. The first that matches names the line.
ERRORS = {
    "sanitizer-context": r"program hit cuda_error_invalid_context|program hit .{0,60}error 201",
    "gtl-not-linked": r"gtl library is not linked",
    "cma-refused": r"process_vm_(?:read|write)v.{0,200}(?:not permitted|permission denied)",
    "cma-bad-address": r"(?:process_vm_(?:read|write)v|knem|xpmem).{0,200}bad address",
    "socket-bad-address": r"(?:send|recv)\w{0,4}\(.{0,60}\) failed: bad address",
    "btl-bad-address": r"(?:read|wrote) -1, expected \d+, errno = 14\b"
    r"|btl_tcp.{0,120}bad address|mca_btl_tcp_frag_\w+: (?:writev|readv) error",
    "read-only-memory": r"readonlymemoryerror",
    "taken-for-host": r"memory is detected as host",
    "tls-without-cuda": r"ucx is not configured with cuda support",
    "cuda-unsupported": r"unsupported memory type:? .?cuda|memory type .?cuda.? is not supported"
    r"|not (?:built|compiled) with cuda.{0,30}\bucx|ucx.{0,30}(?:built|compiled) without cuda"
    r"|ucx cuda support was not found",
    "mpi-without-cuda": r"requested cuda support with the --mca"
    r"|cuda.aware support is disabled"
    r"|mpi\b.{0,60}(?:not|n.t) (?:\w+ ){0,3}(?:gpu|cuda).aware"
    r"|(?:gpu|cuda).aware (?:mpi|support).{0,60}(?:not |un)(?:available|supported|detected|enabled)"
    r"|mpi\b.{0,40}(?:not (?:\w+ ){0,2}(?:with|have)|without|no) (?:cuda|gpu).(?:aware|support)",
    "op-unsupported": r"(?:mpi_?i(?:all)?reduce|accumulate|reduce_local|one-sided).{0,80}"
    r"(?:not support|unsupported).{0,40}(?:cuda|gpu|device)",
    "broken-kernel": r"illegal (?:memory access|instruction was|address)|illegal_?address"
    r"|unspecified launch failure|launch_failed|misaligned address|device-side assert"
    r"|uncorrectable ecc|cuda exception: |invalid __(?:global|shared)__",
    "wrong-binary": r"unsupported toolchain|unsupported_?ptx|no kernel image is available"
    r"|driver version is insufficient|forward compatibility was attempted"
    r"|unsupported display driver",
    "no-staging": r"no copy across memory types transport",
    "cuda-gone": r"driver shutting down|context is destroyed|cudartunloading|error_deinitialized"
    r"|context_is_destroyed|return value: (?:4|709)$|failed: res=(?:4|709)\b",
    "cuda-dereg": r"failed to dereg from md\[\d+\]=(?:cuda|gdr)"
    r"|cu(?:da)?(?:mem)?(?:hostunregister|streamdestroy|eventdestroy|ipcclosememhandle).{0,80}fail"
    r"|cuda_\w{1,20}\.c:.{0,40}\bcu(?:da|mem)free.{0,80}fail"
    r"|does not correspond to a registered memory region",
    "no-context": r"invalid device context|error_invalid_context|without active context"
    r"|no cuda context bound|error +no active cuda primary context|failed to query cuda context"
    r"|cumemgetaddressrange.{0,120}named symbol not found|cu\w+ return value: 201\b"
    r"|cu\w+ failed: res=201\b|ipc mem handle.{0,60}err:201"
    r"|call to cuctxget(?:current|device)\(\) failed",
    "other-context": r"cuda_\w{1,20}\.c:.{0,200}invalid resource handle",
    "ipc-no-memory": rf"(?:cuipcopenmemhandle|open ipc mem handle|cuda_ipc\w*\.c).*{_NO_MEMORY}"
    r"|cuipcopenmemhandle return value: 2$|fatal: failed to unmap addr",
    "ipc-already-open": r"gpu_ipc_handle_map failed|open ipc mem handle.{0,120}already exists"
    r"|ipcopenmemhandle.{0,200}already.mapped|cuipcopenmemhandle return value: 208",
    "ipc-get": rf"cuipcgetmemhandle(?:{_CU_FAILED}|: invalid| return value)"
    r"|gpu_ipc_handle_create failed",
    "ipc-open": rf"ipcopenmemhandle(?:{_CU_FAILED}|: invalid| return value)|open ipc mem handle"
    r"|peer access is not supported between",
    "remote-register": r"failed to register remote memory",
    "rkey-pack": r"failed to pack remote key|\(address != 0\) == \(rkey_length > 0\)",
    "gdr-pin": r"gdr_(?:pin_buffer\w*|map|get_info|copy_(?:to|from)_\w+) failed"
    r"|gpu memory pin failed",
    "staging-register": r"failed to register buffer with mem type domain",
    "managed-register": r"failed to register.{0,120}cuda.managed|cuda.managed.{0,120}fail"
    r"|cannot find remote protocol.{0,200}cuda.managed",
    "fragment-pool": r"failed to allocate memory pool \(name=ucp_rndv_frags\)",
    "memlock": r"set max locked memory|rlimit_memlock is|memlock.{0,40}too (?:low|small)"
    r"|error .{0,60}allocate some locked memory|failed to lock memory",
    "verbs-no-memory": r"(?:ibv_(?:exp_)?(?:create_\w+|reg_mr)|mlx5dv_\w+|create \w+ qp)"
    r".{0,250}cannot allocate memory",
    "verbs-register": r"ibv_(?:exp_)?reg_(?:dmabuf_)?mr.{0,160}failed",
    "cuda-register": r"failed to register address.{0,60}(?:\(cuda\)|bit 0x2 ).{0,60}md\[",
    "buffer-register": r"failed to register (?:user buffer|address)",
    "rdma-protection": r"local protection|remote access (?:error )?on \w+:\d|wc_loc_prot_err",
    "shm-refused": rf"{_SHMGET} failed: (?:operation not permitted|permission denied"
    r"|function not implemented)",
    "shm-full": r"not enough memory to write total|check that /dev/shm"
    rf"|(?:mm_recv_(?:desc|fifo)|posix/memory\)|using md posix).{{0,40}}{_NO_MEMORY}"
    r"|(?:/dev/shm|shmget|shm_open).{0,200}no space"
    r"|not enough space for /dev/shm|insufficient shared memory|shared memory limits by",
    "proc-link": r"/proc/\d+/fd/\d+.{0,40}failed|shm_open\(.{0,100}failed: (?:no such|permission)"
    r"|shmat\(shmid=\d+\) failed",
    "fifo-connect": r"mm ep failed to connect to remote fifo",
    "version-clash": r"address version mismatch|undefined symbol: uc[pstm]_"
    r"|libuc[pstm]\S*: version \S+ not found|ucx version \S+ is too old"
    r"|support for ucx [\d.]+ has ended|(?:invalid|unsupported) address version",
    "invalid-value": r"invalid value for (?:ucx_)?\w+: .{0,200}expected",
    "no-transport": r"no usable transports/devices|no [a-z /-]{3,40} transport to "
    r"|no transports selected|the tls list is empty",
    "unreachable": r"destination is unreachable",
    "pml-refused": r"pml ucx (?:cannot|could not) be selected"
    r"|able to be opened in the pml framework|selected pml \w+, but peer",
    "gpu-no-memory": r"errormemoryallocation|cuda_error_out_of_memory|rmm::(?:out_of|bad_)"
    r"|(?:cuda|gpu|cumem|rmm|cupy).{0,160}out.?of.?memory|out.of.(?:gpu|device) memory"
    r"|maximum pool size exceeded|rmm_error_out_of|bad_alloc: (?:cuda|rmm|out_of_memory)"
    r"|out of memory.{0,40}\b(?:gpu|cuda|device)"
    r"|\bcuda\w{0,30} (?:failed with|returned|error)(?: error| code){0,2}:? 2\b(?![.,]\d)",
    "gpu-leak": r"^========= leaked [\d,]+ bytes",
    "host-no-memory": r"oom.kill|task \d+: out of memory|out of memory: kill|state.out_of_memory"
    r"|exceeded (?:job |step )?memory limit|term_memlimit|\bmemoryerror\b|std::bad_alloc"
    r"|exceeded \d+% memory budget",
    "time-limit": r"due to time limit|walltime \d* ?exceeded|term_runlimit"
    r"|time limit for job execution has been reached|job timed out",
    "hang": r"\b(?:hangs?|hung|hanging|deadlock(?:ed)?|stuck|no progress (?:for|in|after))\b"
    r"(?![_.]| node| detect| indefinitely while)"
    r"|^timeout \(\d+:|\+ timeout \+|failed: timeout >|received signal sigint"
    r"|watchdog.{0,60}(?:timeout|expired)",
    "mpi-misuse": r"mpi_err_(?:truncate|rank|count|type|tag|comm|root|arg|buffer)\b"
    r"|fatal error in \w+: (?:message truncated|invalid (?:rank|count|datatype|tag|communicator))",
    "mpi-io": r"(?:assertion failed in file|fatal error in|error occurred in) \S{0,300}"
    r"(?:/romio|/ompio|mpi_file_)|mpi_err_(?:io|no_such_file|bad_file|no_space|quota|read_only)\b",
    "peer-gone": r"connection reset by (?:remote )?peer|endpoint timeout|retry count exceeded"
    r"|ucx failed closing|commclosederror|ucx(?:connectionreset|canceled)",
    "worker-restart": r"restarting worker|killedworker",
    "wrong-data": r"(?:validation|verification|data check|correctness check):? (?:error|fail)"
    r"|checksum.{0,40}(?:differ|!=|fail)"
    r"|(?:wrong|incorrect|stale|corrupt(?:ed)?) (?:result|answer|data|value|halo|sum)"
    r"|(?<!\b0 )(?<!no )(?<!version )(?<!size )mismatch(?!\w*(?: ?[:=] ?0\b))"
    r"|arrays are not (?:almost )?equal|not equal to tolerance|tensor-likes are not"
    r"|expected:? -?[\d.e+-]+,? (?:but )?(?:got|received|found)"
    r"|(?:got|received):? -?[\d.e+-]+,? \(?(?:but )?expected"
    rf"|(?<!\d )(?<!\bno ){_VALUES} {_ARE_BAD}"
    r"|(?<![\d,/])(?<!of )[1-9][\d,]{0,15}(?:(?:/| of | out of )[\d,]{1,16})?"
    rf" {_VALUES} {_ARE_BAD}",
}

#: Messages that matter but do not by themselves mean that the job failed.
WARNINGS = {
    "cuda-transport-missing": r"transports? .{0,200}?\bcuda(?:_copy)?\b.{0,200}?"
    r" (?:is|are) not available",
    "cuda-module-missing": r"libuct_cuda\.so.{0,80}(?:failed|cannot open|not found|no such file)"
    r"|(?:failed to|could not) load.{0,140}(?:libuct_cuda\.so|module .cuda\b)",
    "transport-missing": r"(?:transport|device)s? \W\S{1,300}(?: \W\S{1,40}){0,20}"
    r" (?:is|are) not available",
    "hooks-failed": r"failed to (?:install (?:\w+ hook|cuda memory hooks|ucm event|mmap events)"
    r"|set ucm memtype event handler)|could not create ucp registration cache"
    r"|unable to handle vm_unmap|missing \w* ?memory events",
    "version-warning": r"ucp (?:api )?version is incompatible"
    r"|multiple (?:copies|versions) of .{0,9}uc[xpst]",
    "unused-variable": r"unused env(?:ironment)? variables?: ?.*",
    "pml-declined": r"did not match transport list|support level is none"
    r"|select: init returned failure for component ucx|select: component (?:ob1|cm) selected",
    "early-context": r"cuda context for .{0,80}already exists"
    r"|should have a cuda context assigned to",
    "btl-refused": r"(?:read|wrote) -1, expected \d+, errno = ?1\b",
    "leftover": r"was not returned to mpool|unexpected tag-receive descriptor.{0,40}not matched",
    "harmless": r"openfabrics|help / error messages|sent help message|to suppress this warning"
    r"|ucx_warn_unused_env_vars|unable to (?:find|locate) any relevant network"
    r"|inside component query failed|component_\w+: unable to open .*\(ignored\)",
}

#: What else a line tells about the job. Any number of these can match.
CONTEXT = {
    "gpu": r"cuda|\bgpu|cupy|cuarray|cudf|vram|on device|device (?:buffer|pointer|memory)|openacc",
    "mpi": r"mpi(?:_|run|exec|ch|4py|\.|\b)|\brank\b|\bhalo\b"
    r"|all_?(?:reduce|gather|to_?all)|bcast|sendrecv|\bi(?:send|recv)\b|\bcomm(?:_world|\.[a-z]+\()",
    "ucx": r"\bucx|\buc[pt][._]|libuc[pt]",
    "ucx-built-without-cuda": r"configured with:.{0,900}(?:--without-cuda|--with-cuda=no)"
    r"|# ?define have_cuda 0",
    "ucx-debugging": r"ucx (?:debug|trace|data|req) ",
    "ucx-transport-list": r"^# (?:transport|memory domain): \w",
    "ucx-build": r"^# configured with: .*",
    "ucx-has-cuda": r"transport: cuda_copy|memory domain: cuda|cuda_(?:copy|ipc)\w*\.c:"
    r"|cuda_copy/cuda|\+ cuda_copy|\byes\b.{0,80}libuct_cuda|cudamem\.c:",
    "mpi-built-without-cuda": r"(?:built_with_cuda_support|opal_cuda_support):value:false"
    r"|has_cuda\(\) ?(?:=|:|returns) ?false|mpix_query_cuda_support\S* ?(?:=|:|returned) ?0",
    "pml-accepted": r"component ucx selected|matched (?:both )?transport"
    r"|support level is transport",
    "gpu-binding": r"--gpus-per-task|--gpu-bind[= ](?!none)|--ntasks-per-gpu",
    "async-memory": r"mallocasync|malloc_async|allocasync|cumemcreate|expandable_segments:true"
    r"|stream.ordered|cudaasyncmemory",
    "managed": r"cuda.managed|mallocmanaged|allocmanaged|managed.memory|on managed",
    "pool": r"rmm|(?<!allocate memory )\bpool\b|_pool|xgboost|thrust|cudf",
    "pooling-library": r"dask|distributed\.|cupy|torch|tensorflow|\bjax",
    "ipc": r"cuda_ipc|cuipc|cuda ipc",
    "memory-report": r"\b(?:free|used)\b.{0,40}\d ?[mg]i?b\b"
    r"|\b[\d.]+ ?[mg]i?b (?:free|used)|(?:gpu|device) mem\w*.{0,30}\d ?[mg]i?b",
    "unsynchronised": r"launch_blocking|synchroni[sz]|\bsync\b|through (?:the )?host|host.stag"
    r"|host buffers?.{0,30}(?:ok|pass|correct)",
    "julia": r"julia|\.jl\b",
    "java": r"\b(?:java|jvm|jre|spark|scala|hadoop)\b|libjvm|jdk|jucx|\.jar\b|org\.apache\.",
    "hugectr": r"hugectr|\bhctr",
    "finalize": r"mpi[_.]finalize|cudadevicereset|acc_shutdown",
    "cpu-only-call": r"\b(?:mpi[_.])?(?:iallreduce|ireduce|iscan|reduce_local)|mpi[_.]accumulate",
    "ucx-py-progress": r"continuous_ucx_progress|_arm_worker|blockingmode|blocking progress",
    "nixl-refused": r"nixl_err_backend",
    "failed-check": r"\b(?:test|check|tolerance|residual|norm)\b.{0,60}\bfail(?:ed)?\W*$",
    "no-python-frame": r"<no python frame>",
    "killed": r"\bkilled\b|signal 9\b|sigkill|code:? 137\b",
    "finished": r"\b(?:finished|completed?|done|success(?:ful(?:ly)?)?|passed|results written)\b",
}

/* Stands in for CANN's libraries, on host memory. It refuses what CANN's runtime refuses. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ACL_BAD = 100000, REPEAT = 100002, NO_DUMP = 100045, RT_BAD = 107000, NO_CONTEXT = 107002 };
enum { OTHER_CONTEXT = 107004, GONE = 107017, UNSUPPORTED = 207000, ALREADY_RESET = 507007 };
enum { SLOTS = 64, DEVICES = 8 };
typedef void (*Callback)(void *);
typedef struct { uint32_t device, stream, task, code; } Info;

/* The tests read and set these. */
int references, device_references, allocations, copies_2d, has_2d = 1, last_policy, debug_mode;
int has_freed_a_registered_buffer, debug_refusal, reports_leaks, fails_at_exit;
void fail_task(uint32_t device, uint32_t stream, uint32_t task);
uint64_t ring[1000], ext_index;
char message[4096];
uint32_t message_size;

static struct { char *start; size_t size; } blocks[SLOTS];
static Callback callbacks[SLOTS];
static struct { void *model; const void *buffer; } debugged;
/* A device's default context is its id plus one. Each created context adds a multiple of DEVICES. */
static __thread intptr_t context;
static intptr_t destroyed;
static __thread char errors[4096];

/* CANN keeps its messages until they are read. */
static int refuse(const char *function, int code) {
  if (strlen(errors) < 4000) strcat(strcat(errors, function), " refused. ");
  return code;
}
#define REFUSE(code) refuse(__func__, code)

const char *aclGetRecentErrMsg(void) {
  static __thread char read[sizeof errors];
  strcpy(read, errors), *errors = 0;
  return read;
}

static int mapped(const void *address, size_t size) {
  const char *at = address;
  for (int i = 0; i < SLOTS; i++)
    if (blocks[i].start && at >= blocks[i].start && at + size <= blocks[i].start + blocks[i].size) return 1;
  return 0;
}

static int had_config;

int aclInit(const char *config) {
  if (references) return references++, REFUSE(REPEAT);
  /* CANN throws while it reports that a null path is not the earlier config. */
  if (had_config && !config) abort();
  if (had_config && !*config) return REFUSE(ACL_BAD);
  had_config = config && *config;
  return references++, 0;
}

int aclFinalize(void) { return references = 0; }
int aclFinalizeReference(uint64_t *left) { return references ? (references--, 0) : REFUSE(ACL_BAD); }

int server_references;
static int is_dump_begun;
int AdxDataDumpServerInit(void) { return server_references++, 0; }
int AdxDataDumpServerUnInit(void) { return server_references -= server_references > 0, 0; }

int aclmdlInitDump(void) {
  if (is_dump_begun) return REFUSE(REPEAT);
  return is_dump_begun = 1, AdxDataDumpServerInit();
}

typedef int32_t (*Switch)(uint64_t, const char *, int32_t);
static struct { uint32_t module; Switch enable, disable; } followers[SLOTS];
char dump_config[4096];
uint64_t dump_bits;
int has_displaced_the_graph_engine;

static int tell(int i) {
  if (!dump_bits) return followers[i].disable(0, 0, 0);
  return followers[i].enable(dump_bits, *dump_config ? dump_config : 0, strlen(dump_config));
}

static void tell_all(void) {
  for (int i = 0; followers[i].module; i++) tell(i);
}

int _ZN3Adx21AdumpRegisterCallbackEjPFimPKciES3_(uint32_t module, Switch on, Switch off) {
  if (!on || !off) return -1;
  int i = 0;
  while (followers[i].module && followers[i].module != module) i++;
  followers[i].module = module, followers[i].enable = on, followers[i].disable = off;
  has_displaced_the_graph_engine |= module == 48;
  return dump_bits ? tell(i) : 0;
}

/* As aclmdlSetDump, once it has read the file. A scene from the environment has bits and no text. */
void set_dump(const char *text, int bits) {
  strcpy(dump_config, text), dump_bits = bits;
  tell_all();
}

/* It ends every user's dump, and drops every reference to the server. */
int aclmdlFinalizeDump(void) {
  if (!is_dump_begun) return REFUSE(NO_DUMP);
  *dump_config = dump_bits = is_dump_begun = server_references = 0;
  return tell_all(), 0;
}

typedef struct { uint64_t bits, high_bits; uint32_t devices, ids[64], model, type, cache; } Command;
static int32_t (*profiled)(uint32_t, void *, uint32_t);
int MsprofRegisterCallback(uint32_t module, void *callback) { return (profiled = callback) ? 0 : -1; }

void command_profiler(uint32_t type, uint64_t bits, uint32_t devices) {
  Command command = {.bits = bits, .devices = devices, .type = type};
  if (profiled) profiled(1, &command, sizeof command);
}

/* CANN's own clean-up runs after Python has ended. */
__attribute__((destructor)) static void finalize(void) {
  dump_bits = 0, tell_all();
  command_profiler(3, 0, 0);
  if (fails_at_exit) fail_task(0, 0, 0);
  if (reports_leaks) printf("%d buffers are left\n", allocations);
}

const char *aclrtGetSocName(void) { return "Ascend910B1"; }
int aclrtSynchronizeDevice(void) { return context ? 0 : NO_CONTEXT; }
int aclrtGetCurrentContext(void **out) { return (*out = (void *)context) ? 0 : REFUSE(NO_CONTEXT); }
int aclrtGetDevice(int32_t *id) { return context ? (*id = (context - 1) % DEVICES, 0) : REFUSE(NO_CONTEXT); }
intptr_t current_context(void) { return context; }

int aclrtSetCurrentContext(intptr_t next) {
  if (!next || next == destroyed) return REFUSE(next ? NO_CONTEXT : ACL_BAD);
  return context = next, 0;
}

/* As aclrtCreateContext and aclrtDestroyContext. */
intptr_t create_context(int32_t id) {
  static int created;
  return context = id + 1 + DEVICES * ++created;
}

void destroy_context(intptr_t old) {
  destroyed = old;
  if (context == old) context = 0;
}

int aclrtSetDevice(int32_t id) {
  if (id < 0 || id >= DEVICES) return 107001;
  context = id + 1;
  device_references++;
  return 0;
}

int aclrtResetDevice(int32_t id) {
  if (!device_references) return REFUSE(ALREADY_RESET);
  return device_references--, context = 0;
}

int aclrtResetDeviceForce(int32_t id) { return device_references = context = 0; }

int aclrtMalloc(void **out, size_t size, int policy) {
  if (!size) return REFUSE(ACL_BAD);
  if (!context) return NO_CONTEXT;
  last_policy = policy;
  for (int i = 0; i < SLOTS; i++)
    if (!blocks[i].start && (*out = blocks[i].start = calloc(size, 1))) {
      blocks[i].size = size;
      allocations++;
      return 0;
    }
  return 207001;
}

int aclrtFree(void *address) {
  has_freed_a_registered_buffer |= address == debugged.buffer;
  for (int i = 0; address && i < SLOTS; i++)
    if (blocks[i].start == address) {
      free(address);
      blocks[i].start = 0;
      allocations--;
      return 0;
    }
  return ACL_BAD;
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t count, int kind) {
  if (kind != 1 && kind != 2) return ACL_BAD;
  if (!count) return 0;
  if (!to || !from) return ACL_BAD;
  if (!context) return NO_CONTEXT;
  if (count > room || !mapped(kind == 1 ? to : from, count)) return REFUSE(RT_BAD);
  memcpy(to, from, count);
  return 0;
}

int aclrtMemcpy2d(char *to, size_t to_pitch, const char *from, size_t pitch, size_t width, size_t height, int kind) {
  if (kind != 2 || width > to_pitch || width > pitch) return ACL_BAD;
  if (!width || !height) return 0;
  if (!has_2d) return UNSUPPORTED;
  if (!context) return NO_CONTEXT;
  if (width > 5000000 || height > 5242880 || !mapped(from, (height - 1) * pitch + width)) return RT_BAD;
  for (size_t row = 0; row < height; row++) memcpy(to + row * to_pitch, from + row * pitch, width);
  copies_2d++;
  return 0;
}

int rtDatadumpInfoLoad(const void *address, uint32_t size) {
  if (!size || size > sizeof message || !mapped(address, size)) return RT_BAD;
  memcpy(message, address, message_size = size);
  return 0;
}

/* A model is the cell that holds its context, which is 0 once the model is gone. */
intptr_t *create_model(void) {
  intptr_t *model = malloc(sizeof *model);
  return *model = context, model;
}

void destroy_model(intptr_t *model) {
  *model = 0;
  if (debugged.model == model) debugged.model = 0, debugged.buffer = 0, debug_mode = 0;
}

int rtDebugRegister(intptr_t *model, uint32_t mode, const void *buffer, uint32_t *stream, uint32_t *task) {
  if (!model || !mapped(buffer, 2048)) return RT_BAD;
  if (*model != context) return OTHER_CONTEXT;
  if (debugged.model) return 507029;
  debugged.model = model, debugged.buffer = buffer, debug_mode = mode, *stream = 61, *task = 62;
  return 0;
}

int rtDebugUnRegister(intptr_t *model) {
  if (!*model) return GONE;
  if (debug_refusal) return debug_refusal;
  if (*model != context) return OTHER_CONTEXT;
  if (model != debugged.model) return 507030;
  debugged.model = 0, debugged.buffer = 0, debug_mode = 0;
  return 0;
}

/* Whether the brief dump of a failed kernel would be written. A word with tag 1 means a list of pointers
   inside the arguments, and the kernels of the tests have none. */
int would_write_brief_dump(void) {
  for (uint64_t i = 0; i < ring[1]; i++)
    if (ring[2 + i] >> 56 == 1) return 0;
  return 1;
}

void *AdumpGetSizeInfoAddr(uint32_t words, uint32_t *index) { return *index = 0x2000, words > 1000 ? 0 : ring; }

int rtSetExceptionExtInfo(const struct { void *words; uint32_t index; } *info) {
  ext_index = info->index;
  return info->words == ring ? 0 : RT_BAD;
}

static int swap(Callback old, Callback new) {
  for (int i = 0; i < SLOTS; i++)
    if (callbacks[i] == old) return callbacks[i] = new, 0;
  return RT_BAD;
}

#ifdef OLD_RELEASE
int rtRegTaskFailCallbackByModule(const char *name, Callback callback) {
  return strcmp(name, "ASCENDCL") ? swap(callbacks[0], callback) : RT_BAD;
}
#else
int aclrtExceptionInfoCallbackRegister(Callback callback) { return callback ? swap(0, callback) : RT_BAD; }
int aclrtExceptionInfoCallbackUnregister(Callback callback) { return callback ? swap(callback, 0) : RT_BAD; }
#endif

uint32_t aclrtGetDeviceIdFromExceptionInfo(Info *info) { return info->device; }
uint32_t aclrtGetStreamIdFromExceptionInfo(Info *info) { return info->stream; }
uint32_t aclrtGetTaskIdFromExceptionInfo(Info *info) { return info->task; }
uint32_t aclrtGetErrorCodeFromExceptionInfo(Info *info) { return info->code; }

static void *announce(void *info) {
  for (int i = 0; i < SLOTS; i++)
    if (callbacks[i]) callbacks[i](info);
  return 0;
}

/* On a thread of the runtime's own, which has no context. */
void fail_task(uint32_t device, uint32_t stream, uint32_t task) {
  Info info = {device, stream, task, 507034};
  pthread_t thread;
  pthread_create(&thread, 0, announce, &info);
  pthread_join(thread, 0);
}

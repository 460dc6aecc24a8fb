/* Stands in for CANN's libraries, on host memory. It refuses what CANN's runtime refuses. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ACL_BAD = 100000, REPEAT = 100002, RT_BAD = 107000, NO_CONTEXT = 107002, UNSUPPORTED = 207000 };
enum { SLOTS = 64 };
typedef void (*Callback)(void *);
typedef struct { uint32_t device, stream, task, code; } Info;

/* The tests read and set these. */
int references, device_references, allocations, copies_2d, has_2d = 1, last_policy, debug_mode;
uint64_t ring[1000], ext_index;
char message[4096];
uint32_t message_size;

static struct { char *start; size_t size; } blocks[SLOTS];
static Callback callbacks[SLOTS];
static void *debugged;
static __thread intptr_t context; /* The device's id plus one. */

static int mapped(const void *address, size_t size) {
  const char *at = address;
  for (int i = 0; i < SLOTS; i++)
    if (blocks[i].start && at >= blocks[i].start && at + size <= blocks[i].start + blocks[i].size) return 1;
  return 0;
}

int aclInit(const char *config) { return references++ ? REPEAT : 0; }
int aclFinalizeReference(uint64_t *left) { return references-- > 0 ? 0 : ACL_BAD; }
int has_server;
int aclmdlInitDump(void) { return has_server ? REPEAT : !(has_server = 1); }
typedef int32_t (*Switch)(uint64_t, const char *, int32_t);
static Switch enable, disable;
static char dump_config[4096];
uint32_t dump_module;

int _ZN3Adx21AdumpRegisterCallbackEjPFimPKciES3_(uint32_t module, Switch on, Switch off) {
  if (!on || !off) return -1;
  dump_module = module, enable = on, disable = off;
  return *dump_config ? enable(1, dump_config, strlen(dump_config)) : 0;
}

/* As aclmdlSetDump, once it has read the file. */
void set_dump(const char *text) {
  strcpy(dump_config, text);
  if (enable) enable(1, dump_config, strlen(dump_config));
}

int aclmdlFinalizeDump(void) {
  if (!has_server) return ACL_BAD;
  *dump_config = has_server = 0;
  return disable ? disable(0, 0, 0) : 0;
}

/* CANN's own clean-up runs after Python has ended. */
__attribute__((destructor)) static void finalize(void) {
  if (disable) disable(0, 0, 0);
}

const char *aclGetRecentErrMsg(void) { return "refused by the fake"; }
const char *aclrtGetSocName(void) { return "Ascend910B1"; }
int aclrtSynchronizeDevice(void) { return context ? 0 : NO_CONTEXT; }
int aclrtResetDevice(int32_t id) { return device_references-- > 0 ? 0 : RT_BAD; }
int aclrtSetCurrentContext(void *next) { return (context = (intptr_t)next) ? 0 : ACL_BAD; }
int aclrtGetCurrentContext(void **out) { return (*out = (void *)context) ? 0 : NO_CONTEXT; }
int aclrtGetDevice(int32_t *id) { return (*id = context - 1) < 0 ? NO_CONTEXT : 0; }

int aclrtSetDevice(int32_t id) {
  if (id < 0 || id > 7) return 107001;
  context = id + 1;
  device_references++;
  return 0;
}

int aclrtMalloc(void **out, size_t size, int policy) {
  if (!size) return ACL_BAD;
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
  if (count > room || !mapped(kind == 1 ? to : from, count)) return RT_BAD;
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

int rtDebugRegister(void *model, uint32_t mode, const void *buffer, uint32_t *stream, uint32_t *task) {
  if (!model || !mapped(buffer, 2048)) return RT_BAD;
  if (debugged) return 507029;
  debugged = model, debug_mode = mode, *stream = 61, *task = 62;
  return 0;
}

int rtDebugUnRegister(void *model) {
  if (model != debugged) return 507030;
  debugged = 0, debug_mode = 0;
  return 0;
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

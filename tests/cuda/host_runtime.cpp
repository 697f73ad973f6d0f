// Runs a kernel's grid on the host, one cluster at a time.
//
// Each thread is a coroutine that runs until it has to wait. Running far ahead like this exposes
// missing barriers, and every access to an operand is checked for range and alignment.

#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "host_primitives.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t STACK_BYTES = 64 << 10, GUARD_BYTES = 4096;
constexpr unsigned WARP = 32;
constexpr char POISON = 0x7f;

struct Barrier {
  unsigned arrived = 0, generation = 0;
};

struct Block {
  std::vector<uint4> storage;
  Barrier barrier, warps[WARP];
  unsigned words[1024];
  unsigned finished = 0;
  char* shared() { return reinterpret_cast<char*>(storage.data()); }
};

struct Copy {
  void* to;
  const void* from;
};

struct Thread {
  std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
  jmp_buf resume;
  bool started, finished;
  std::vector<Copy> copies;
  Barrier* awaited;
  unsigned awaited_generation;
};

struct Span {
  char* start;
  int64_t bytes, writable;
};

void (*entry)(const int64_t*);
const int64_t* arguments;
const Span* spans;
size_t span_count, shared_bytes;
std::vector<Block> blocks;
std::vector<std::unique_ptr<Thread>> threads;
Barrier cluster, cluster_start;
unsigned current, block_size;
jmp_buf scheduler;
const char* fault;

Block& block() { return blocks[current / block_size]; }
Thread& thread() { return *threads[current]; }

[[noreturn]] void fail(const char* message) {
  fault = message;
  _longjmp(scheduler, 1);
}

unsigned arrive(Barrier& barrier, unsigned count) {
  unsigned generation = barrier.generation;
  if (++barrier.arrived == count) barrier.arrived = 0, barrier.generation++;
  return generation;
}

void await(Barrier& barrier, unsigned generation) {
  if (barrier.generation != generation) return;
  thread().awaited = &barrier;
  thread().awaited_generation = generation;
  if (!_setjmp(thread().resume)) _longjmp(scheduler, 1);
}

void meet(Barrier& barrier, unsigned count) { await(barrier, arrive(barrier, count)); }

void thread_main() {
  entry(arguments);
  thread().finished = true;
  block().finished++;
  _longjmp(scheduler, 1);
}

// Only a thread's start uses ucontext, whose switches cost a system call each.
void resume_current() {
  if (_setjmp(scheduler)) return;
  if (thread().started) _longjmp(thread().resume, 1);
  thread().started = true;
  static ucontext_t context;
  static int captured = getcontext(&context);
  (void)captured;
  context.uc_stack = {thread().stack.get(), 0, STACK_BYTES};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

// Gives each thread of a block a turn, and says whether any could take it.
bool advance_block(unsigned rank, unsigned first_y, bool backwards) {
  bool moved = false;
  for (unsigned n = 0; n < block_size && !fault; n++) {
    current = rank * block_size + (backwards ? block_size - 1 - n : n);
    Barrier* awaited = thread().awaited;
    if (thread().finished || (awaited && awaited->generation == thread().awaited_generation)) continue;
    threadIdx = {current % blockDim.x, current % block_size / blockDim.x};
    blockIdx.y = first_y + rank;
    resume_current();
    moved = true;
  }
  return moved;
}

void run_cluster(unsigned first_y, unsigned size, bool backwards) {
  blocks.assign(size, Block());
  for (Block& block : blocks) {
    block.storage.resize((shared_bytes + GUARD_BYTES) / sizeof(uint4) + 1);
    memset(block.shared(), POISON, shared_bytes + GUARD_BYTES);
  }
  cluster = cluster_start = Barrier();
  unsigned count = size * block_size, running = count;
  while (threads.size() < count) threads.push_back(std::make_unique<Thread>());
  for (unsigned n = 0; n < count; n++) {
    threads[n]->started = threads[n]->finished = false;
    threads[n]->awaited = nullptr;
    threads[n]->copies.clear();
  }
  while (running && !fault) {
    bool moved = false;
    // Each block goes as far as it can before the next one starts.
    for (unsigned rank = 0; rank < size; rank++) {
      while (advance_block(backwards ? size - 1 - rank : rank, first_y, backwards)) moved = true;
    }
    running = 0;
    for (Block& block : blocks) running += block_size - block.finished;
    if (!moved && !fault) fault = "threads wait at a barrier that others never reach";
  }
  for (Block& block : blocks) {
    for (size_t n = 0; n < GUARD_BYTES; n++) {
      if (block.shared()[shared_bytes + n] != POISON) fault = "a write past the shared memory";
    }
  }
}

}  // namespace

char* shared_memory() { return block().shared(); }

void check_access(const void* address, size_t bytes, bool writes, bool shared) {
  auto within = [&](const char* start, size_t size) {
    return address >= start && static_cast<const char*>(address) + bytes <= start + size;
  };
  if (reinterpret_cast<uintptr_t>(address) % bytes) fail("a misaligned access");
  if (shared && within(shared_memory(), shared_bytes)) return;
  for (size_t n = 0; n < span_count && !shared; n++) {
    if (within(spans[n].start, spans[n].bytes) && (spans[n].writable || !writes)) return;
  }
  fail("an access out of bounds");
}

void start_copy(void* to, const void* from) { thread().copies.push_back({to, from}); }

void finish_copies() {
  for (Copy copy : thread().copies) {
    check_access(copy.from, 16, false, false);
    copy_checked(copy.to, copy.from, 16, true, true);
  }
  thread().copies.clear();
}

void block_barrier() { meet(block().barrier, block_size); }

unsigned shuffle_xor(unsigned word, int distance) {
  unsigned me = current % block_size;
  block().words[me] = word;
  meet(block().warps[me / WARP], WARP);
  word = block().words[me ^ distance];
  meet(block().warps[me / WARP], WARP);
  return word;
}

void cluster_announce_start() { arrive(cluster_start, blocks.size() * block_size); }
void cluster_await_start() { await(cluster_start, 0); }
void cluster_barrier() { meet(cluster, blocks.size() * block_size); }

char* in_block(char* local, unsigned rank) {
  if (rank >= blocks.size()) fail("a block outside the cluster");
  if (!cluster_start.generation) fail("shared memory of a block that may not have started");
  if (blocks[rank].finished == block_size) fail("shared memory of a block that has finished");
  return blocks[rank].shared() + (local - shared_memory());
}

float from_float16_bits(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short to_float16_bits(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

// Returns what went wrong, or null. `sizes`: grid x and y, block x and y, shared bytes, cluster.
extern "C" const char* run_grid(void (*kernel)(const int64_t*), const int64_t* words,
                                const int64_t* sizes, const Span* buffers, size_t buffer_count) {
  entry = kernel, arguments = words, spans = buffers, span_count = buffer_count;
  gridDim = {unsigned(sizes[0]), unsigned(sizes[1])};
  blockDim = {unsigned(sizes[2]), unsigned(sizes[3])};
  shared_bytes = sizes[4], block_size = blockDim.x * blockDim.y, fault = nullptr;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x && !fault; blockIdx.x++) {
    for (unsigned y = 0; y < gridDim.y && !fault; y += sizes[5]) run_cluster(y, sizes[5], blockIdx.x % 2);
  }
  return fault;
}

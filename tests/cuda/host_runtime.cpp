// Runs a kernel's grid on the host, one cluster at a time.
//
// Each thread is a coroutine that runs until it has to wait. Running far ahead like this exposes
// missing barriers, and every access to an operand is checked for range and alignment.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <map>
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

struct Mailbox {
  Barrier bell;
  bool expects = false;
  int missing_bytes = 0;

  void count(int bytes) {
    missing_bytes += bytes;
    if (expects && !missing_bytes) bell.generation++;
  }
};

struct Block {
  std::vector<uint4> storage;
  Barrier barrier, warps[WARP];
  unsigned words[1024];
  unsigned finished = 0;
  std::map<size_t, Mailbox> mailboxes;  // By the offset of the bell.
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
Barrier cluster_start;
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

// Shows `read` the words that the lanes of this thread's warp offer.
template <class Read>
unsigned share_in_warp(unsigned word, Read read) {
  unsigned me = current % block_size;
  block().words[me] = word;
  meet(block().warps[me / WARP], WARP);
  word = read(block().words + me / WARP * WARP, me % WARP);
  meet(block().warps[me / WARP], WARP);
  return word;
}

size_t shared_offset(const void* address) { return static_cast<const char*>(address) - block().shared(); }

Mailbox& mailbox_of(Block& owner, const Bell* bell) {
  auto found = owner.mailboxes.find(shared_offset(bell));
  if (found == owner.mailboxes.end()) fail("a barrier that was never installed");
  return found->second;
}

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
  cluster_start = Barrier();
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
  return share_in_warp(word, [&](unsigned* words, unsigned lane) { return words[lane ^ distance]; });
}

unsigned warp_votes(bool vote) {
  return share_in_warp(vote, [](unsigned* words, unsigned) {
    unsigned votes = 0;
    for (unsigned lane = 0; lane < WARP; lane++) votes |= words[lane] << lane;
    return votes;
  });
}

unsigned warp_max(unsigned word) {
  return share_in_warp(word, [](unsigned* words, unsigned) { return *std::max_element(words, words + WARP); });
}

void cluster_announce_start() { arrive(cluster_start, blocks.size() * block_size); }
void cluster_await_start() { await(cluster_start, 0); }

void install_bell(Bell* bell) {
  check_access(bell, sizeof(Bell), true, true);
  block().mailboxes[shared_offset(bell)] = {};
}

void post_bytes(void* slot, Bell* bell, unsigned rank, const void* from, size_t bytes) {
  if (rank >= blocks.size()) fail("a block outside the cluster");
  if (!cluster_start.generation) fail("shared memory of a block that may not have started");
  if (blocks[rank].finished == block_size) fail("shared memory of a block that has finished");
  check_access(slot, bytes, true, true);
  Mailbox& mailbox = mailbox_of(blocks[rank], bell);
  if (mailbox.bell.generation) fail("mail after its barrier has opened");
  memcpy(blocks[rank].shared() + shared_offset(slot), from, bytes);
  mailbox.count(-int(bytes));
}

void expect_mail(Bell* bell, unsigned bytes) {
  Mailbox& mailbox = mailbox_of(block(), bell);
  mailbox.expects = true;
  mailbox.count(bytes);
}

void await_mail(Bell* bell) { await(mailbox_of(block(), bell).bell, 0); }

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

/* SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef AUXCORE_H
#define AUXCORE_H

/* cbindgen writes this file, from src. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * How a call went.
 */
typedef enum AuxStatus {
  /**
   * It worked.
   */
  AUX_STATUS_OK,
  /**
   * A pointer is null, the driver is unknown, or a size is one that no kernel has.
   */
  AUX_STATUS_BAD_ARGUMENT,
  /**
   * The rings would lock more memory than is allowed, or are more than the kernel can allocate.
   */
  AUX_STATUS_DOES_NOT_FIT,
  /**
   * The head was impossible, and the unread trace was given up. Restart the event.
   */
  AUX_STATUS_OVERRUN,
} AuxStatus;

/**
 * The kernel's driver, for each `driver` argument.
 */
typedef enum AuxDriver {
  /**
   * Intel Processor Trace.
   */
  AUX_DRIVER_INTEL_PT,
  /**
   * CoreSight into a TRBE.
   */
  AUX_DRIVER_TRBE,
  /**
   * CoreSight into an ETR or an ETF.
   */
  AUX_DRIVER_ETR,
  /**
   * Arm's Statistical Profiling Extension.
   */
  AUX_DRIVER_SPE,
} AuxDriver;

/**
 * What bounds the rings of one process.
 */
typedef struct AuxMachine {
  /**
   * The base page size.
   */
  uint64_t page_bytes;
  /**
   * How many CPUs are online.
   */
  uint32_t cpus;
  /**
   * The sysctl kernel.perf_event_mlock_kb.
   */
  uint32_t mlock_kb;
  /**
   * The soft RLIMIT_MEMLOCK, or UINT64_MAX where none applies, as with CAP_IPC_LOCK.
   */
  uint64_t memlock_bytes;
  /**
   * VmPin in /proc/self/status.
   */
  uint64_t pinned_bytes;
} AuxMachine;

/**
 * The sizes to map.
 */
typedef struct AuxPlan {
  /**
   * Each data ring, without its control page.
   */
  uint64_t data_bytes;
  /**
   * Each AUX ring.
   */
  uint64_t aux_bytes;
  /**
   * For attr.aux_watermark.
   */
  uint32_t watermark_bytes;
  /**
   * The largest AUX ring that would fit; 0 if none would.
   */
  uint64_t largest_aux_bytes;
  /**
   * The lowest RLIMIT_MEMLOCK that admits these rings, if the machine's does not; else 0.
   */
  uint64_t needed_memlock_bytes;
} AuxPlan;

/**
 * The reader of one event's rings. One thread at a time may use it.
 */
typedef struct AuxReader {
  uint64_t opaque[256];
} AuxReader;

/**
 * Trace, in place in the ring.
 */
typedef struct AuxTrace {
  /**
   * The oldest bytes, and then those after the ring's end.
   */
  const uint8_t *bytes[2];
  /**
   * Their lengths.
   */
  size_t len[2];
  /**
   * The position of the first.
   */
  uint64_t position;
  /**
   * For a take: no trace was lost in it or just after it. For a snapshot: it surely holds
   * nothing but new trace.
   */
  bool is_whole;
} AuxTrace;

/**
 * One overwritten ring's place in its trace.
 */
typedef struct AuxSnapshots {
  uint64_t opaque[16];
} AuxSnapshots;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Rounds the sizes up to what the kernel and the driver take, and says whether so many `rings`
 * of them fit. `plan` is filled in even if they do not.
 */
enum AuxStatus aux_plan(const struct AuxMachine *machine,
                        uint32_t driver,
                        uint32_t rings,
                        uint64_t data_bytes,
                        uint64_t aux_bytes,
                        struct AuxPlan *plan);

/**
 * Sets up `reader`. It needs no tearing down, and it consumes the data ring's records.
 *
 * # Safety
 *
 * `mapping` is the event's control page and data ring, and `aux` its AUX ring. Both are mapped
 * with PROT_WRITE, stay mapped while `reader` is used, and have no other reader. The event
 * follows one task or one CPU: with `inherit`, a task may stay off after a loss, unseen.
 */
enum AuxStatus aux_reader_init(struct AuxReader *reader, uint32_t driver, void *mapping, void *aux);

/**
 * Lends all the trace that has arrived, until `aux_reader_release`. Release each take before the next.
 *
 * # Safety
 *
 * `reader` has been set up.
 */
enum AuxStatus aux_reader_take(struct AuxReader *reader,
                               struct AuxTrace *trace);

/**
 * Hands the last take back to the hardware. If that gives true, tracing has or may have stopped:
 * disable the event, call `aux_reader_disabled`, and enable it.
 *
 * # Safety
 *
 * `reader` has been set up, and the take's bytes are not read again.
 */
bool aux_reader_release(struct AuxReader *reader);

/**
 * Call it after each PERF_EVENT_IOC_DISABLE. After a loss, takes are whole again once the event
 * has been restarted, has run, and has been disabled once more.
 *
 * # Safety
 *
 * `reader` has been set up.
 */
void aux_reader_disabled(struct AuxReader *reader);

/**
 * Sets up `snapshots` for a ring that has just been mapped without PROT_WRITE.
 */
enum AuxStatus aux_snapshots_init(struct AuxSnapshots *snapshots, uint32_t driver);

/**
 * Finds the trace that is new since the last snapshot, or its newest `limit` bytes. `head` is the
 * control page's aux_head, whose meaning depends on the driver.
 *
 * # Safety
 *
 * `snapshots` has been set up, and `ring` is its whole ring. The event is disabled, and stays so
 * until the bytes have been read.
 */
enum AuxStatus aux_snapshots_take(struct AuxSnapshots *snapshots,
                                  uint64_t head,
                                  const uint8_t *ring,
                                  size_t ring_bytes,
                                  size_t limit,
                                  struct AuxTrace *trace);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* AUXCORE_H */

// SPDX-License-Identifier: GPL-2.0-only
/* ETMv4 and ETE packets, and the formatter's frames. */
#include "arm.h"

#define LONG_ADDRESS 0x9d
#define LONG_ADDRESS_WITH_CONTEXT 0x85
#define SAME_CONTEXT 0x80

/* The two low bytes carry seven bits each, and the address has no bits 0 and 1. */
static u8 *put_address(u8 *out, u8 header, u64 address)
{
	PUT(out, u8, header);
	PUT(out, u64, (address & ~0xffffULL) | (address >> 1 & 0x7f00) | (address >> 2 & 0x7f));
	return out;
}

/* Any number whose bits 46 and 47 are clear, as an address at which nothing is executed. */
static u8 *put_number(u8 *out, u64 number)
{
	u64 high = GENMASK_ULL(63, 48);

	return put_address(out, LONG_ADDRESS, (number & high) | (number & ~high) << 2);
}

/* Tracing turns on at the address and runs to the next branch. Fills ETM_RAW_BLOCK bytes. */
void lab_etm_packets(u64 config, const struct lab_block *block, u8 *out)
{
	bool with_id = config & ETM_CONTEXT_ID;
	u8 *end = out + ETM_RAW_BLOCK;
	int shift;

	PUT(out, u64, 0);		/* A-Sync */
	PUT(out, u32, 0x80000000);
	PUT(out, u16, 0x0001);		/* Trace Info */
	PUT(out, u8, 0x04);		/* Trace On */
	out = put_number(out, block->serial);
	out = put_number(out, block->missed);
	out = put_address(out, LONG_ADDRESS_WITH_CONTEXT, block->ip);
	/* Non-secure AArch64, at EL0 or EL1. */
	PUT(out, u8, 0x30 | !block->user | with_id << 7);
	if (with_id)
		PUT(out, u32, task_pid_nr(current));
	PUT(out, u8, 0xf7);		/* Atom: taken */
	if (config & ETM_TIMESTAMP) {
		PUT(out, u8, 0x02);
		for (shift = 0; shift < 56; shift += 7)
			PUT(out, u8, block->time >> shift | 0x80);
		PUT(out, u8, block->time >> 56);
	}
	memset(out, SAME_CONTEXT, end - out);
}

/*
 * A frame's even bytes use bit 0 to mark an id, so their data keeps that bit in
 * the last byte. One id and ETM_RAW_BLOCK bytes make exactly four frames.
 */
void lab_etm_frames(u8 trace_id, const u8 *packets, u8 *out)
{
	int frame, i;

	for (frame = 0; frame < ETM_FRAMED_BLOCK / 16; frame++, out += 16) {
		out[15] = 0;
		for (i = 0; i < 15; i++) {
			if (!frame && !i) {
				out[i] = trace_id << 1 | 1;
			} else if (i & 1) {
				out[i] = *packets++;
			} else {
				out[15] |= (*packets & 1) << i / 2;
				out[i] = *packets++ & ~1;
			}
		}
	}
}

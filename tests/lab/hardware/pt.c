// SPDX-License-Identifier: GPL-2.0-only
/*
 * An Intel PT unit: its MSRs, CPUID leaf, output tables and interrupt. The kernel's driver is
 * included below, with its accesses to those sent here.
 */
#include <linux/io.h>
#include <linux/kprobes.h>
#include <linux/kvm_types.h>
#include <asm/cpu_device_id.h>
#include <asm/insn.h>
#include <asm/msr.h>
#if __has_include(<asm/cpuid/api.h>)
#include <asm/cpuid/api.h>
#endif
#include <linux/uaccess.h>
#include "core_hooks.h"
#include "lab.h"

#define BLOCK 69
#define PADDING 18
#define RANGES 2
/* Bits of an output table's entry. */
#define ENTRY_END BIT(0)
#define ENTRY_INT BIT(2)
#define ENTRY_STOP BIT(4)
/* A unit whose tables have one entry interrupts this long before its region is full. */
#define EARLY_INTERRUPT 384

static bool single_entry;
module_param_named(broadwell, single_entry, bool, 0444);
MODULE_PARM_DESC(broadwell, "Be Broadwell, whose tables have one entry, and not Skylake");

static unsigned int skid = 64;
module_param(skid, uint, 0644);
MODULE_PARM_DESC(skid, "Bytes of trace between an interrupt and its handler");

static unsigned long burst_at, vmx_at;
module_param(burst_at, ulong, 0644);
MODULE_PARM_DESC(burst_at, "After this many bytes, pad up to the stop marker before any interrupt is taken");
module_param(vmx_at, ulong, 0644);
MODULE_PARM_DESC(vmx_at, "After this many bytes, tell the driver of a moment's VMX operation");

static bool vmx_on;
module_param(vmx_on, bool, 0444);
MODULE_PARM_DESC(vmx_on, "Tell the driver that VMX is on, as kvm_intel does");

static bool unstable_tsc;
module_param(unstable_tsc, bool, 0444);
MODULE_PARM_DESC(unstable_tsc, "Have the kernel distrust the TSC, until it reboots");

struct unit {
	u64 ctl, status, output_base, ranges[RANGES][2];
	/* The two halves of the output mask register, and the status register's byte count. */
	u32 entry, offset, since_psb;
	bool interrupt_raised, in_handler;
	int until_handler;
};
static DEFINE_PER_CPU(struct unit, units);
static const struct lab_unit pt_unit;

static bool is_writing(struct unit *unit)
{
	return unit->ctl & RTIT_CTL_TRACEEN && !(unit->status & (RTIT_STATUS_STOPPED | RTIT_STATUS_ERROR));
}

struct region {
	u8 *bytes;
	u32 size;
	u64 flags;
};

static struct region current_region(struct unit *unit)
{
	const u64 address = GENMASK_ULL(51, 12);
	u64 entry;

	/* Without tables, the mask register's low half is the size less one. */
	if (!(unit->ctl & RTIT_CTL_TOPA))
		return (struct region){ phys_to_virt(unit->output_base), (unit->entry + 1) << 7 };
	for (;;) {
		entry = ((u64 *)phys_to_virt(unit->output_base))[unit->entry];
		if (!(entry & ENTRY_END))
			return (struct region){ phys_to_virt(entry & address), SZ_4K << (entry >> 6 & 15), entry };
		unit->output_base = entry & address;
		unit->entry = 0;
	}
}

/* A packet may straddle two regions, and a stop marker cuts it short. */
static size_t put_bytes(const u8 *bytes, size_t len)
{
	struct unit *unit = this_cpu_ptr(&units);
	size_t done = 0;

	while (done < len && is_writing(unit)) {
		struct region region = current_region(unit);
		size_t piece = min_t(size_t, len - done, region.size - unit->offset);

		memcpy(region.bytes + unit->offset, bytes + done, piece);
		done += piece;
		unit->offset += piece;
		unit->until_handler -= piece;
		if (region.flags & ENTRY_INT && !unit->interrupt_raised &&
		    unit->offset + (single_entry ? EARLY_INTERRUPT : 0) >= region.size) {
			unit->interrupt_raised = true;
			unit->until_handler = skid;
		}
		if (unit->offset < region.size)
			continue;
		if (region.flags & ENTRY_STOP) {
			unit->status |= RTIT_STATUS_STOPPED;
		} else {
			unit->offset = 0;
			unit->entry += !!(unit->ctl & RTIT_CTL_TOPA);
			current_region(unit);
		}
	}
	unit->since_psb += done;
	atomic64_add(done, &lab_counters.written);
	return done;
}

static u8 *encode_time(struct unit *unit, u8 *out, u64 time)
{
	PUT(out, u64, unit->ctl & RTIT_CTL_TSC_EN ? time << 8 | 0x19 : 0);
	return out;
}

/* What each enable writes: the time and the clock ratio, inside a PSB+ if `synchronise`. */
static void put_status(struct unit *unit, bool synchronise, u64 time)
{
	u8 packets[32], *out = packets;

	if (synchronise) {
		unit->since_psb = 0;
		PUT(out, u64, 0x8202820282028202);
		PUT(out, u64, 0x8202820282028202);
	}
	out = encode_time(unit, out, time);
	PUT(out, u32, 0x000a0302);		/* CBR */
	if (synchronise)
		PUT(out, u32, 0x23020199);	/* MODE.Exec, PSBEND */
	put_bytes(packets, out - packets);
}

static u8 *encode_number(u8 *out, u64 number)
{
	PUT(out, u16, 0xc302);			/* MNT */
	PUT(out, u8, 0x88);
	PUT(out, u64, number);
	return out;
}

static bool turns;
module_param(turns, bool, 0444);
MODULE_PARM_DESC(turns, "A block that finds a workload in its loop has some turns of that");

/* Whether this is either instruction of the loop in programs/work.h: `1: dec REG; jnz 1b`. */
static bool is_in_loop(const struct lab_block *block)
{
	u8 code[5];

	if (!block->user || copy_from_user_nofault(code, (void __user *)block->ip, sizeof(code)))
		return false;
	return !memcmp(code, "\x75\xfb", 2) || !memcmp(code + 3, "\x75\xfb", 2);
}

/* Apart from put_block, whose length limits the rate that a tick has time for. */
static noinline void add_turns(const struct lab_block *block, u8 *packets)
{
	const int start = 11, end = 10;		/* MODE.Exec and TIP.PGE; FUP and TIP.PGD */
	u8 *padding = packets + BLOCK - end - start - PADDING;

	if (!is_in_loop(block))
		return;
	memmove(padding, padding + PADDING, start);
	memset(padding + start, 0xfe, PADDING);	/* TNT: six taken */
}

/* Tracing begins at the address, and an interrupt ends it there. */
static bool put_block(const struct lab_block *block)
{
	struct unit *unit = this_cpu_ptr(&units);
	u8 packets[BLOCK] = {}, *out = packets;

	if (unit->since_psb >= SZ_2K << ((unit->ctl & RTIT_CTL_PSB_FREQ) >> RTIT_CTL_PSB_FREQ_OFFSET))
		put_status(unit, true, block->time);
	out = encode_number(out, block->serial);
	out = encode_number(out, block->untraced);
	out = encode_time(unit, out, block->time);
	out += PADDING;
	PUT(out, u16, 0x0199);			/* MODE.Exec */
	PUT(out, u8, 0xd1);			/* TIP.PGE */
	PUT(out, u64, block->ip);
	PUT(out, u8, 0xdd);			/* FUP */
	PUT(out, u64, block->ip);
	PUT(out, u8, 0x01);			/* TIP.PGD */
	if (unlikely(turns))
		add_turns(block, packets);
	return put_bytes(packets, BLOCK) == BLOCK;
}

static u64 lab_read_msr(u32 msr)
{
	struct unit *unit = this_cpu_ptr(&units);

	switch (msr) {
	case MSR_PLATFORM_INFO:
		return 10 << 8;
	case MSR_IA32_RTIT_CTL:
		return unit->ctl;
	case MSR_IA32_RTIT_STATUS:
		return (u64)unit->since_psb << 32 | unit->status | (is_writing(unit) ? RTIT_STATUS_TRIGGEREN : 0);
	case MSR_IA32_RTIT_OUTPUT_BASE:
		return unit->output_base;
	case MSR_IA32_RTIT_OUTPUT_MASK:
		return (u64)unit->offset << 32 | unit->entry << 7 | 0x7f;
	}
	return 0;
}

static void write_control(struct unit *unit, u64 value)
{
	bool was_on = unit->ctl & RTIT_CTL_TRACEEN, on = value & RTIT_CTL_TRACEEN;

	if (was_on && !on) {
		if (!unit->in_handler)
			lab_source_last_block(&pt_unit);
		unit->interrupt_raised = false;
	}
	unit->ctl = value;
	if (was_on || !is_writing(unit))
		return;
	if (unit->offset >= current_region(unit).size) {
		unit->status |= RTIT_STATUS_ERROR;
		atomic64_inc(&lab_counters.errors);
	} else if (!lab_replay) {
		put_status(unit, single_entry || !unit->since_psb, rdtsc());
	}
}

static void lab_write_msr(u32 msr, u64 value)
{
	struct unit *unit = this_cpu_ptr(&units);
	bool turns_off = msr == MSR_IA32_RTIT_CTL && !(value & RTIT_CTL_TRACEEN);

	/* While tracing, any other change is a general protection fault. */
	if (unit->ctl & RTIT_CTL_TRACEEN && !turns_off && !(msr == MSR_IA32_RTIT_CTL && value == unit->ctl)) {
		atomic64_inc(&lab_counters.errors);
		return;
	}
	switch (msr) {
	case MSR_IA32_RTIT_CTL:
		write_control(unit, value);
		break;
	case MSR_IA32_RTIT_STATUS:
		unit->status = value & (RTIT_STATUS_STOPPED | RTIT_STATUS_ERROR);
		unit->since_psb = value >> 32;
		break;
	case MSR_IA32_RTIT_OUTPUT_BASE:
		unit->output_base = value;
		break;
	case MSR_IA32_RTIT_OUTPUT_MASK:
		unit->entry = (u32)value >> 7;
		unit->offset = value >> 32;
		break;
	case MSR_IA32_RTIT_ADDR0_A ... MSR_IA32_RTIT_ADDR1_B:
		msr -= MSR_IA32_RTIT_ADDR0_A;
		unit->ranges[msr / 2][msr % 2] = value;
	}
}

static void lab_read_leaf(int subleaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx)
{
	*eax = *ebx = *ecx = *edx = 0;
	if (subleaf == 0) {
		*eax = !single_entry;
		*ebx = single_entry ? 0x1 : 0xf;	/* CR3 filter; CYC and PSB periods, IP filter, MTC */
		*ecx = single_entry ? 0x1 : 0x7;	/* tables; many entries, single range */
	} else if (!single_entry) {
		*eax = 0x249 << 16 | RANGES;		/* MTC periods */
		*ebx = 0x3f << 16 | 0x3fff;		/* PSB periods, CYC thresholds */
	}
}

/* The kernel exports neither. */
static struct kprobe itrace_started = { .symbol_name = "perf_event_itrace_started" };
static struct kprobe output_copy_aux = { .symbol_name = "perf_output_copy_aux" };
#define perf_event_itrace_started ((typeof(&perf_event_itrace_started))itrace_started.addr)
#define perf_output_copy_aux ((typeof(&perf_output_copy_aux))output_copy_aux.addr)

#undef rdmsrl
#undef rdmsrq
#undef wrmsrl
#undef boot_cpu_has
#undef arch_initcall
#undef EXPORT_SYMBOL_GPL
#undef EXPORT_SYMBOL_FOR_KVM
#undef pr_fmt
#define rdmsrl(msr, value) ((value) = lab_read_msr(msr))
#define rdmsrq rdmsrl
#define wrmsrl lab_write_msr
#define wrmsrq lab_write_msr
#define rdmsrl_safe_on_cpu(cpu, msr, value) (*(value) = 0)
#define rdmsrq_safe_on_cpu rdmsrl_safe_on_cpu
#define cpuid_count(leaf, ...) lab_read_leaf(__VA_ARGS__)
#define boot_cpu_has(feature) ((feature) == X86_FEATURE_INTEL_PT)
#define arch_initcall(function)
#define EXPORT_SYMBOL_GPL(symbol)
#define EXPORT_SYMBOL_FOR_KVM(symbol)
#include "linux/arch/x86/events/intel/pt.c"

/* There are no branch records here for PT to exclude. */
int x86_add_exclusive(unsigned int what) { return 0; }
void x86_del_exclusive(unsigned int what) {}

static enum lab_state state(bool user)
{
	struct unit *unit = this_cpu_ptr(&units);

	if (!is_writing(unit) || !(unit->ctl & (user ? RTIT_CTL_USR : RTIT_CTL_OS)))
		return LAB_OFF;
	return unit->interrupt_raised && unit->until_handler <= 0 ? LAB_INTERRUPTING : LAB_RUNNING;
}

static bool passes(unsigned long ip)
{
	enum { UNUSED, FILTER, TRACE_STOP };
	struct unit *unit = this_cpu_ptr(&units);
	bool limited = false, inside = false;
	int i;

	for (i = 0; i < RANGES; i++) {
		int use = unit->ctl >> (RTIT_CTL_ADDR0_OFFSET + 4 * i) & 15;
		bool hit = unit->ranges[i][0] <= ip && ip <= unit->ranges[i][1];

		limited |= use == FILTER;
		inside |= use == FILTER && hit;
		if (use == TRACE_STOP && hit)
			unit->status |= RTIT_STATUS_STOPPED;
	}
	return inside || !limited;
}

static bool is_due(unsigned long *bytes)
{
	unsigned long at = READ_ONCE(*bytes);

	return at && state(true) != LAB_OFF && atomic64_read(&lab_counters.written) >= at && xchg(bytes, 0);
}

static void ticked(void)
{
	struct unit *unit = this_cpu_ptr(&units);

	if (is_due(&burst_at))
		while (put_bytes(page_address(ZERO_PAGE(0)), PAGE_SIZE))
			;
	unit->in_handler = true;
	if (is_due(&vmx_at)) {
		intel_pt_handle_vmx(1);
		intel_pt_handle_vmx(0);
	}
	if (unit->interrupt_raised) {
		unit->interrupt_raised = false;
		atomic64_inc(&lab_counters.interrupts);
		intel_pt_interrupt();
	}
	unit->in_handler = false;
}

static size_t block_size(void)
{
	return BLOCK;
}

static const struct lab_unit pt_unit = {
	.state = state,
	.passes = passes,
	.block_size = block_size,
	.put_block = put_block,
	.put_bytes = put_bytes,
	.ticked = ticked,
};
const struct lab_unit *const lab_units[] = { &pt_unit, NULL };

static void enter_vmx(void *unused)
{
	intel_pt_handle_vmx(1);
}

int __init lab_units_init(void)
{
	struct kprobe *unexported[] = { &itrace_started, &output_copy_aux };
	int error;

	/* Only their addresses are wanted, so the kernel's code is not patched. */
	itrace_started.flags = output_copy_aux.flags = KPROBE_FLAG_DISABLED;
	error = register_kprobes(unexported, ARRAY_SIZE(unexported));
	if (error)
		return error;
	unregister_kprobes(unexported, ARRAY_SIZE(unexported));
	if (unstable_tsc)
		mark_tsc_unstable("the lab");
	if (vmx_on)
		on_each_cpu(enter_vmx, NULL, true);
	return pt_init();
}

void lab_units_exit(void)
{
	perf_pmu_unregister(&pt_pmu.pmu);
}

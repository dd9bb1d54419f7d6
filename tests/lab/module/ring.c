// SPDX-License-Identifier: GPL-2.0-only
/* The AUX pages, as the hardware sees them. */
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include "lab.h"

static unsigned long start_position;
module_param(start_position, ulong, 0444);
MODULE_PARM_DESC(start_position, "Where the head and tail of a new ring start");

static atomic_t rings_made;

void *lab_ring_setup(struct perf_event *event, void **pages, int nr_pages, bool snapshot)
{
	struct lab_ring *ring = kvzalloc(struct_size(ring, chunk_start, nr_pages), GFP_KERNEL);
	struct page **twice = kvmalloc_array(nr_pages, 2 * sizeof(*twice), GFP_KERNEL);
	int i, chunk = 0, chunk_end = 0;

	if (ring && twice) {
		for (i = 0; i < nr_pages; i++) {
			struct page *page = virt_to_page(pages[i]);

			if (i == chunk_end) {
				chunk = i;
				chunk_end += 1 << (PagePrivate(page) ? page_private(page) : 0);
			}
			ring->chunk_start[i] = chunk;
			twice[i] = twice[nr_pages + i] = page;
		}
		ring->bytes = vmap(twice, 2 * nr_pages, VM_MAP, PAGE_KERNEL);
	}
	kvfree(twice);
	if (!ring || !ring->bytes) {
		kvfree(ring);
		return NULL;
	}
	ring->size = (size_t)nr_pages << PAGE_SHIFT;
	ring->snapshot = snapshot;
	ring->serial = (u64)atomic_inc_return(&rings_made) << 48;
	return ring;
}

void lab_ring_free(void *data)
{
	struct lab_ring *ring = data;

	vunmap(ring->bytes);
	kvfree(ring);
}

/* The kernel gives a module no way to the control page but the user's own mapping. */
static void set_tail(struct perf_event *event, struct mm_struct *mm, u64 tail)
{
	struct vm_area_struct *vma;
	VMA_ITERATOR(vmas, mm, 0);

	for_each_vma(vmas, vma) {
		struct perf_event_mmap_page __user *page = (void __user *)vma->vm_start;

		if (vma->vm_file && vma->vm_file->private_data == event && !vma->vm_pgoff)
			WARN_ON(copy_to_user_nofault(&page->aux_tail, &tail, sizeof(tail)));
	}
}

/* Moves a new ring to start_position, as if that much had been written and read. */
void lab_ring_mapped(struct perf_event *event, struct mm_struct *mm)
{
	struct perf_output_handle handle;
	bool moved = false;

	if (!start_position)
		return;
	local_irq_disable();
	if (event->state == PERF_EVENT_STATE_OFF && perf_aux_output_begin(&handle, event)) {
		moved = !handle.head;
		if (moved) {
			handle.size = start_position;
			perf_aux_output_skip(&handle, start_position);
		}
		perf_aux_output_end(&handle, 0);
	}
	local_irq_enable();
	if (moved)
		set_tail(event, mm, start_position);
}

void lab_ring_append(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	u8 *to = cpu->ring->bytes + ((cpu->handle.head + cpu->filled) & (cpu->ring->size - 1));

	cpu->filled += len;
	/* By words: a counted guest is charged for every byte of a string instruction. */
	for (; len >= 8; len -= 8, to += 8, bytes += 8)
		__builtin_memcpy(to, bytes, 8);
	while (len--)
		WRITE_ONCE(to[len], bytes[len]);
}

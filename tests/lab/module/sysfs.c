// SPDX-License-Identifier: GPL-2.0-only
/* Fixed text files under a PMU's folder. */
#include <linux/device.h>
#include "lab.h"

static char *hide[16];
static int nr_hidden;
module_param_array(hide, charp, &nr_hidden, 0444);
MODULE_PARM_DESC(hide, "Leave out the sysfs files whose paths start with any of these");

/* A folder, or else a file. */
struct entry {
	struct list_head link;
	struct kobject *parent, *folder;
	struct kobj_attribute file;
	char name[32], text[32];
};
/* Newest first, which puts each entry ahead of its parent. */
static LIST_HEAD(entries);

static ssize_t show(struct kobject *parent, struct kobj_attribute *file, char *text)
{
	return sysfs_emit(text, "%s\n", container_of(file, struct entry, file)->text);
}

static ssize_t show_in_device(struct device *device, struct device_attribute *file, char *text)
{
	return show(NULL, (struct kobj_attribute *)file, text);
}

static struct entry *new_entry(struct kobject *parent, const char *name, size_t len)
{
	struct entry *entry = kzalloc(sizeof(*entry), GFP_KERNEL);

	if (entry) {
		entry->parent = parent;
		strscpy(entry->name, name, min(len + 1, sizeof(entry->name)));
		list_add(&entry->link, &entries);
	}
	return entry;
}

static struct kobject *folder_in(struct kobject *parent, const char *name, size_t len)
{
	struct entry *entry;

	list_for_each_entry(entry, &entries, link) {
		if (entry->parent == parent && !strncmp(entry->name, name, len) && !entry->name[len])
			return entry->folder;
	}
	entry = new_entry(parent, name, len);
	if (!entry)
		return NULL;
	entry->folder = kobject_create_and_add(entry->name, parent);
	return entry->folder;
}

int lab_file(struct lab_producer *producer, const char *path, const char *format, ...)
{
	struct kobject *top = &producer->pmu.dev->kobj, *parent = top;
	const char *slash;
	struct entry *entry;
	va_list arguments;
	int i;

	for (i = 0; i < nr_hidden; i++) {
		if (strstarts(path, hide[i]))
			return 0;
	}
	for (; parent && (slash = strchr(path, '/')); path = slash + 1)
		parent = folder_in(parent, path, slash - path);
	entry = parent ? new_entry(parent, path, strlen(path)) : NULL;
	if (!entry)
		return -ENOMEM;
	va_start(arguments, format);
	vsnprintf(entry->text, sizeof(entry->text), format, arguments);
	va_end(arguments);
	entry->file.attr = (struct attribute){ .name = entry->name, .mode = 0444 };
	entry->file.show = parent == top ? (void *)show_in_device : show;
	return sysfs_create_file(parent, &entry->file.attr);
}

int lab_files(struct lab_producer *producer, const struct lab_text *files, size_t count)
{
	int error = 0;

	for (; count && !error; count--, files++)
		error = lab_file(producer, files->path, "%s", files->text);
	return error;
}

void lab_files_remove(void)
{
	struct entry *entry, *next;

	list_for_each_entry_safe(entry, next, &entries, link) {
		if (entry->file.show)
			sysfs_remove_file(entry->parent, &entry->file.attr);
		kobject_put(entry->folder);
		kfree(entry);
	}
}

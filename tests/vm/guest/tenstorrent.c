// SPDX-License-Identifier: GPL-2.0-or-later
// Stands in for tt-kmd on the emulated cards: the same name, nodes, sysfs and procfs, read from the same registers.
// The build gives VERSION, and may give INIT_FAILS or MOST_DEVICES to make a bad release.
#include <linux/fs.h>
#include <linux/hwmon.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#ifndef MOST_DEVICES
#define MOST_DEVICES 8
#endif
#define BLACKHOLE 0xb140
#define RAM 0x10000000 /* the firmware's, by its own addresses */
#define RAM_SIZE 0x80000
#define TAGS 65

static int power_policy = 1;
module_param(power_policy, int, 0444);

static struct chip {
	struct pci_dev *pci;
	struct device *hwmon;
	struct proc_dir_entry *proc;
	void __iomem *bar;
	u32 tags[TAGS]; /* the address of each value, or 0 */
} chips[MOST_DEVICES];

struct opener {
	struct list_head list;
	struct chip *chip;
	pid_t pid;
};

static int major;
static struct class tenstorrent_class = { .name = "tenstorrent" };
static struct proc_dir_entry *proc;
static DEFINE_MUTEX(lock);
static LIST_HEAD(openers);

static u32 firmware_read(struct chip *chip, u32 address)
{
	u32 value;

	if (chip->pci->device != BLACKHOLE)
		return ioread32(chip->bar + (address < RAM + RAM_SIZE ? address - RAM + 0x1e80000 : (address & 0xfffff) + 0x1f00000));
	mutex_lock(&lock); /* the first window, pointed at the core in column 8 */
	iowrite32(address >> 21, chip->bar + 0x1fc00000);
	iowrite32(8 << 11, chip->bar + 0x1fc00004);
	value = ioread32(chip->bar + (address & 0x1fffff));
	mutex_unlock(&lock);
	return value;
}

static void find_tags(struct chip *chip)
{
	bool blackhole = chip->pci->device == BLACKHOLE;
	u32 table = firmware_read(chip, blackhole ? 0x80030434 : 0x800301d0);
	u32 values = firmware_read(chip, blackhole ? 0x80030430 : 0x800301d4);
	u32 i = table - RAM < RAM_SIZE ? firmware_read(chip, table + 4) : 0;

	while (i--) {
		u32 entry = firmware_read(chip, table + 8 + 4 * i);

		if ((u16)entry < TAGS)
			chip->tags[(u16)entry] = values + 4 * (entry >> 16);
	}
}

static u32 tag(struct device *dev, int number)
{
	struct chip *chip = dev_get_drvdata(dev);

	return firmware_read(chip, chip->tags[number]);
}

#define SHOW(name, ...)                                                                          \
	static ssize_t name##_show(struct device *dev, struct device_attribute *attr, char *buf) \
	{                                                                                        \
		return sysfs_emit(buf, __VA_ARGS__);                                             \
	}                                                                                        \
	static DEVICE_ATTR_RO(name)
#define BYTES(v) (v) >> 24, (v) >> 16 & 255, (v) >> 8 & 255, (v) & 255

SHOW(tt_fw_bundle_ver, "%u.%u.%u.%u\n", BYTES(tag(dev, 28)));
SHOW(tt_serial, "%08X%08X\n", tag(dev, 1), tag(dev, 2));
SHOW(tt_asic_id, "%08X%08X\n", tag(dev, 61), tag(dev, 62));
SHOW(tt_card_type, "%s\n", tag(dev, 1) >> 4 == 0x18 ? "n150" : tag(dev, 1) >> 4 == 0x40 ? "p150a" : "unknown");
SHOW(tt_aiclk, "%u\n", tag(dev, 14));
SHOW(tt_heartbeat, "%u\n", tag(dev, 32));
static struct attribute *chip_attrs[] = {
	&dev_attr_tt_fw_bundle_ver.attr, &dev_attr_tt_serial.attr, &dev_attr_tt_asic_id.attr,
	&dev_attr_tt_card_type.attr, &dev_attr_tt_aiclk.attr, &dev_attr_tt_heartbeat.attr, NULL,
};
ATTRIBUTE_GROUPS(chip);

/* Scaled in 32 bits, so that a hung chip reads 65,535.999 degrees and 4,294 W. */
SHOW(temp1_input, "%u\n", (tag(dev, 11) >> 16) * 1000 + (tag(dev, 11) & 0xffff) * 1000 / 0x10000);
SHOW(power1_input, "%u\n", tag(dev, 7) * 1000000);
SHOW(in0_input, "%u\n", tag(dev, 6));
SHOW(curr1_input, "%u\n", tag(dev, 8) * 1000);
static struct attribute *sensor_attrs[] = {
	&dev_attr_temp1_input.attr, &dev_attr_power1_input.attr, &dev_attr_in0_input.attr, &dev_attr_curr1_input.attr, NULL,
};
ATTRIBUTE_GROUPS(sensor);

static int chip_open(struct inode *inode, struct file *file)
{
	struct opener *opener = file->private_data = kzalloc(sizeof(*opener), GFP_KERNEL);

	if (!opener)
		return -ENOMEM;
	opener->chip = &chips[iminor(inode) % MOST_DEVICES];
	opener->pid = current->tgid;
	mutex_lock(&lock);
	list_add_tail(&opener->list, &openers);
	mutex_unlock(&lock);
	return 0;
}

static int chip_release(struct inode *inode, struct file *file)
{
	struct opener *opener = file->private_data;

	mutex_lock(&lock);
	list_del(&opener->list);
	mutex_unlock(&lock);
	kfree(opener);
	return 0;
}

/* A Wormhole's registers, for the tt-flash that stands in beside this. */
static int chip_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct pci_dev *pci = ((struct opener *)file->private_data)->chip->pci;

	return vm_iomap_memory(vma, pci_resource_start(pci, 4), pci_resource_len(pci, 4));
}

static const struct file_operations fops = {
	.owner = THIS_MODULE, .open = chip_open, .release = chip_release, .mmap = chip_mmap,
};

/* Who opened the device, even if that process has passed it on and ended. */
static int show_pids(struct seq_file *out, void *unused)
{
	struct opener *opener;

	mutex_lock(&lock);
	list_for_each_entry(opener, &openers, list)
		if (opener->chip == out->private)
			seq_printf(out, "%d\n", opener->pid);
	mutex_unlock(&lock);
	return 0;
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct chip *chip;
	char name[4];
	int n = 0;

	while (n < MOST_DEVICES && chips[n].pci)
		n++;
	if (n == MOST_DEVICES || pcim_enable_device(pci))
		return -ENODEV;
	chip = &chips[n];
	*chip = (struct chip){ .pci = pci, .bar = pcim_iomap(pci, pci->device == BLACKHOLE ? 0 : 4, 0) };
	pci_set_drvdata(pci, chip);
	find_tags(chip);
	snprintf(name, sizeof(name), "%d", n);
	chip->proc = proc_mkdir(name, proc);
	proc_create_single_data("pids", 0444, chip->proc, show_pids, chip);
	/* A chip that publishes no table, being old or hung, is bound all the same, and shows nothing. */
	if (chip->tags[28])
		chip->hwmon = hwmon_device_register_with_groups(&pci->dev, pci->device == BLACKHOLE ? "blackhole" : "wormhole",
								chip, sensor_groups);
	return PTR_ERR_OR_ZERO(device_create_with_groups(&tenstorrent_class, &pci->dev, MKDEV(major, n), chip,
							 chip->tags[28] ? chip_groups : NULL, "tenstorrent/%d", n));
}

static void remove(struct pci_dev *pci)
{
	struct chip *chip = pci_get_drvdata(pci);

	device_destroy(&tenstorrent_class, MKDEV(major, chip - chips));
	if (!IS_ERR_OR_NULL(chip->hwmon))
		hwmon_device_unregister(chip->hwmon);
	proc_remove(chip->proc);
	chip->pci = NULL;
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1e52, 0x401e) }, { PCI_DEVICE(0x1e52, BLACKHOLE) }, {} };
MODULE_DEVICE_TABLE(pci, ids);
static struct pci_driver driver = { .name = "tenstorrent", .id_table = ids, .probe = probe, .remove = remove };

static int __init tenstorrent_init(void)
{
#ifdef INIT_FAILS
	return -EIO;
#endif
	major = register_chrdev(0, "tenstorrent", &fops);
	if (major < 0)
		return major;
	proc = proc_mkdir("driver/tenstorrent", NULL);
	return class_register(&tenstorrent_class) ?: pci_register_driver(&driver);
}

static void __exit tenstorrent_exit(void)
{
	pci_unregister_driver(&driver);
	class_unregister(&tenstorrent_class);
	proc_remove(proc);
	unregister_chrdev(major, "tenstorrent");
}
module_init(tenstorrent_init);
module_exit(tenstorrent_exit);
MODULE_LICENSE("GPL");
MODULE_VERSION(VERSION);

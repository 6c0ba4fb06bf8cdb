// SPDX-License-Identifier: GPL-2.0-or-later
// Stands in for tt-kmd: the same name, nodes and sysfs layout, and nothing behind them.
// The build gives VERSION, and may give INIT_FAILS or MOST_DEVICES to make a bad release.
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>

#ifndef MOST_DEVICES
#define MOST_DEVICES 32
#endif

static int power_policy = 1;
module_param(power_policy, int, 0444);

static int major;
static struct class tenstorrent_class = { .name = "tenstorrent" };
static const struct file_operations fops = { .owner = THIS_MODULE };

static ssize_t tt_fw_bundle_ver_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	u32 v;

	pci_read_config_dword(to_pci_dev(dev->parent), 0x40, &v);
	return sysfs_emit(buf, "%u.%u.%u.%u\n", v >> 24, v >> 16 & 255, v >> 8 & 255, v & 255);
}
static DEVICE_ATTR_RO(tt_fw_bundle_ver);

static ssize_t tt_heartbeat_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", (u32)jiffies);
}
static DEVICE_ATTR_RO(tt_heartbeat);

static struct attribute *chip_attrs[] = { &dev_attr_tt_fw_bundle_ver.attr, &dev_attr_tt_heartbeat.attr, NULL };
ATTRIBUTE_GROUPS(chip);

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	int n = PCI_SLOT(pci->devfn);

	if (n >= MOST_DEVICES)
		return -ENODEV;
	return PTR_ERR_OR_ZERO(device_create_with_groups(&tenstorrent_class, &pci->dev, MKDEV(major, n), NULL,
							 chip_groups, "tenstorrent/%d", n));
}

static void remove(struct pci_dev *pci)
{
	device_destroy(&tenstorrent_class, MKDEV(major, PCI_SLOT(pci->devfn)));
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1e52, 0x401e) }, {} };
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
	return class_register(&tenstorrent_class) ?: pci_register_driver(&driver);
}

static void __exit tenstorrent_exit(void)
{
	pci_unregister_driver(&driver);
	class_unregister(&tenstorrent_class);
	unregister_chrdev(major, "tenstorrent");
}
module_init(tenstorrent_init);
module_exit(tenstorrent_exit);
MODULE_LICENSE("GPL");
MODULE_VERSION(VERSION);

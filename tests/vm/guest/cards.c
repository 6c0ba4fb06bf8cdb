// SPDX-License-Identifier: GPL-2.0-or-later
// A PCI bus with two n150 boards. QEMU has no device whose vendor can be chosen.
#include <linux/module.h>
#include <linux/pci.h>

#define CARDS 2
#define FIRMWARE 0x40 /* our own register: the running bundle version, a byte for each part */

static u8 config[CARDS][256];
static struct pci_sysdata sysdata = { .domain = 1, .node = NUMA_NO_NODE };

static u8 *card(struct pci_bus *bus, unsigned int devfn, int where, int size)
{
	bool exists = !bus->number && !PCI_FUNC(devfn) && PCI_SLOT(devfn) < CARDS && where + size <= 256;

	return exists ? config[PCI_SLOT(devfn)] + where : NULL;
}

static int read_config(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 *value)
{
	u8 *bytes = card(bus, devfn, where, size);

	*value = bytes ? 0 : ~0;
	if (bytes)
		memcpy(value, bytes, size);
	return 0;
}

static int write_config(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 value)
{
	u8 *bytes = card(bus, devfn, where, size);

	if (bytes && where >= FIRMWARE)
		memcpy(bytes, &value, size);
	return 0;
}

static struct pci_ops ops = { .read = read_config, .write = write_config };

static int __init cards_init(void)
{
	struct pci_bus *bus;
	int i;

	for (i = 0; i < CARDS; i++) {
		u32 *words = (u32 *)config[i];

		words[PCI_VENDOR_ID / 4] = 0x401e1e52;
		words[PCI_CLASS_REVISION / 4] = 0x12000001;
		words[PCI_SUBSYSTEM_VENDOR_ID / 4] = 0x00181e52;
		words[FIRMWARE / 4] = 0x13060000;
	}
	bus = pci_scan_bus(0, &ops, &sysdata);
	if (!bus)
		return -ENODEV;
	pci_bus_add_devices(bus);
	return 0;
}
module_init(cards_init);
MODULE_LICENSE("GPL");

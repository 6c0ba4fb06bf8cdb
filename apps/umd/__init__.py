"""The only code that opens a device: the vendor's UMD, in a process that ends as soon as it has answered."""

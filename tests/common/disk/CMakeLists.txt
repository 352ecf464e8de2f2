weft_test(disk_test weft_disk weft_fakes)

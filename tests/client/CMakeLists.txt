weft_test(client_test weft_fuse weft_fakes)

weft_test(kv_test weft_kv weft_fakes)

weft_test(etcd_test weft_etcd weft_cli weft_fakes)

weft_test(api_test weft_api)

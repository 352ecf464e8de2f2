weft_test(sim_test weft_sim weft_fakes weft_top)

weightd_test(layout weightd::layout)

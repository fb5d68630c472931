include $(BR2_EXTERNAL_TINY_CI_PATH)/package/tiny-ci/tiny-ci.mk

################################################################################
#
# tiny-ci
#
################################################################################

# The source is the checkout that holds this external tree.
TINY_CI_SITE = $(BR2_EXTERNAL_TINY_CI_PATH)/../../..
TINY_CI_SITE_METHOD = local
TINY_CI_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = \
	--include=/LICENSE --include=/conf --include=/tiny_ci --include=/units \
	--exclude='/*'
TINY_CI_LICENSE = Apache-2.0
TINY_CI_LICENSE_FILES = LICENSE
# The installer looks for the last three in the target.
TINY_CI_DEPENDENCIES = host-python3 python3 python-pyyaml systemd

ifeq ($(BR2_PACKAGE_SHADOW),)
define TINY_CI_BUSYBOX_CONFIG_FIXUPS
	$(call KCONFIG_ENABLE_OPT,CONFIG_ADDGROUP)
	$(call KCONFIG_ENABLE_OPT,CONFIG_ADDUSER)
	$(call KCONFIG_ENABLE_OPT,CONFIG_CHPASSWD)
	$(call KCONFIG_ENABLE_OPT,CONFIG_FEATURE_ADDUSER_TO_GROUP)
	$(call KCONFIG_ENABLE_OPT,CONFIG_FEATURE_SHADOWPASSWDS)
	$(call KCONFIG_ENABLE_OPT,CONFIG_USE_BB_CRYPT_SHA)
endef
endif

# host-python3 has the target's version, so its byte-code runs there.
define TINY_CI_INSTALL_TARGET_CMDS
	cd $(@D) && $(HOST_DIR)/bin/python3 -B -m tiny_ci install \
		--root $(TARGET_DIR) --python $(HOST_DIR)/bin/python3 --no-docs
endef

$(eval $(generic-package))

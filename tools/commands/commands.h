#pragma once

#include "tools/cli/command.h"

// Each is defined in the file of its name.
namespace weft::commands {

cli::Command up();
cli::Command down();
cli::Command init();
cli::Command join();
cli::Command mount();
cli::Command mount_helper();
cli::Command completion();
cli::Command manual();
cli::Command key();
cli::Command status();
cli::Command df();
cli::Command quota();
cli::Command setquota();
cli::Command stats();
cli::Command metrics();
cli::Command clients();
cli::Command evict();
cli::Command share();
cli::Command rebalance();
cli::Command drain();
cli::Command retire();
cli::Command fsck();
cli::Command scrub();
cli::Command backup();
cli::Command restore();
cli::Command setstripe();
cli::Command getstripe();
cli::Command migrate();
cli::Command dataset();
cli::Command tier();
cli::Command mkdir();
cli::Command getdirstripe();
cli::Command placement();
cli::Command where();
cli::Command ckpt();
cli::Command bench();
cli::Command top();
cli::Command doctor();
cli::Command trace();
cli::Command replay();
cli::Command sweep();
cli::Command plan();
cli::Command gpu();
cli::Command coordinator();
cli::Command meta();
cli::Command storage();
cli::Command etcd();

}  // namespace weft::commands

// A plugin that keeps clang-tidy's checks out of system headers. clang-tidy 19 walks them for every
// file, which takes most of its time, and then throws away what it found there.
#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

#include <memory>
#include <string>
#include <vector>

namespace {

class Narrower final : public clang::ASTConsumer {
  void HandleTranslationUnit(clang::ASTContext& context) override {
    std::vector<clang::Decl*> ours;
    // Only system headers are precompiled, so nothing need be loaded from there.
    for (clang::Decl* each : context.getTranslationUnitDecl()->noload_decls()) {
      if (!context.getSourceManager().isInSystemHeader(each->getLocation())) ours.push_back(each);
    }
    context.setTraversalScope(ours);
  }
};

class OwnCode final : public clang::PluginASTAction {
  ActionType getActionType() override { return AddBeforeMainAction; }

  bool ParseArgs(const clang::CompilerInstance&, const std::vector<std::string>&) override {
    return true;
  }

  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance&,
                                                        llvm::StringRef) override {
    return std::make_unique<Narrower>();
  }
};

const clang::FrontendPluginRegistry::Add<OwnCode> registration("own-code", "Skips system headers");

}  // namespace

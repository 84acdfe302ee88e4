#include "misrank/attacks/catalog.h"

namespace misrank {

// Each is defined in its paper's file in papers/, but for sink, margin and random_noise.
AttackInfo sink();
AttackInfo margin();
AttackInfo vlp_attack();
AttackInfo bert_attack();
AttackInfo gbda();
AttackInfo sep_attack();
AttackInfo co_attack();
AttackInfo sga();
AttackInfo dra();
AttackInfo sa_aet();
AttackInfo sadca();
AttackInfo odfa();
AttackInfo odfa_ms();
AttackInfo fgsm();
AttackInfo bim();
AttackInfo least_likely();
AttackInfo sma();
AttackInfo pire();
AttackInfo tma();
AttackInfo uap();
AttackInfo pgd();
AttackInfo apgd();
AttackInfo square();
AttackInfo mi_fgsm();
AttackInfo ti_fgsm();
AttackInfo si_ni_fgsm();
AttackInfo random_noise();

const std::vector<AttackInfo>& attack_catalog() {
  static const std::vector<AttackInfo> catalog{
      sink(),  margin(), vlp_attack(), bert_attack(), gbda(),    sep_attack(),   co_attack(),   sga(),  dra(), sa_aet(),
      sadca(), odfa(),   odfa_ms(),    fgsm(),        bim(),     least_likely(), sma(),         pire(), tma(), uap(),
      pgd(),   apgd(),   square(),     mi_fgsm(),     ti_fgsm(), si_ni_fgsm(),   random_noise()};
  return catalog;
}

}  // namespace misrank

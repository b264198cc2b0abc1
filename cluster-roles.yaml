# The IAM roles that cluster.yaml names. Make them once for an AWS account:
#
#   aws cloudformation deploy --stack-name corert --template-file cluster-roles.yaml \
#       --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=NAME
#
# By itself `ray up` gives the workers no role, and the head one that cannot pass a role on.

AWSTemplateFormatVersion: "2010-09-09"

Parameters:
  Bucket:
    Type: String
    Description: The bucket that holds the jobs' inputs, outputs and models.

Resources:
  BucketPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource:
              Fn::Sub: arn:aws:s3:::${Bucket}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource:
              Fn::Sub: arn:aws:s3:::${Bucket}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: corert-worker
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }
      ManagedPolicyArns:
        - Ref: BucketPolicy

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: corert-head
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }
      ManagedPolicyArns:
        - Ref: BucketPolicy
        - arn:aws:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        # The head's autoscaler starts the workers, and gives each its role.
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource:
                  Fn::GetAtt: [WorkerRole, Arn]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: corert-worker
      Roles:
        - Ref: WorkerRole

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: corert-head
      Roles:
        - Ref: HeadRole
